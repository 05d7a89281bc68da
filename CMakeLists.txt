cmake_minimum_required(VERSION 3.20)
project(gradfuse VERSION 0.1.0 DESCRIPTION "A JIT tensor compiler for CPUs" LANGUAGES C)

option(BUILD_TESTING "Build the tests and examples" ON)
option(GRADFUSE_WERROR "Treat warnings as errors" OFF)
option(GRADFUSE_SHARED_LLVM "Link to the shared LLVM even where there is a static one" OFF)
option(GRADFUSE_FUZZ "Build the libFuzzer targets, which needs Clang" OFF)
set(GRADFUSE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
add_link_options(LINKER:--build-id) # which the disk cache's key holds
if(GRADFUSE_WERROR)
  add_compile_options(-Werror)
endif()
if(GRADFUSE_SANITIZE)
  add_compile_options(-fsanitize=${GRADFUSE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # This check reads the bytes before a function, which a generated kernel need not have.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
  add_link_options(-fsanitize=${GRADFUSE_SANITIZE})
endif()
if(GRADFUSE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

include(dependencies.cmake)

# A layer's headers are reached through a link of its own, so only its dependents can include them.
function(add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "^capi/(cli|python)/")
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${view}/${name} SYMBOLIC)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${view})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_layer(ir jansson uthash xxhash OpenMP::OpenMP_C Threads::Threads m)
add_layer(passes ir)
add_layer(codegen ir)
add_layer(jit passes codegen dnnl ${CMAKE_DL_LIBS})
add_layer(capi jit)
target_link_libraries(codegen PRIVATE llvm)
target_link_libraries(jit PRIVATE llvm)
target_include_directories(capi PUBLIC capi/include)
target_compile_definitions(capi PRIVATE GRADFUSE_VERSION="${PROJECT_VERSION}")

file(GLOB rules CONFIGURE_DEPENDS passes/rules/*.rules)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/passes/rules -DOUTPUT=embedded.c -P
          ${PROJECT_SOURCE_DIR}/passes/embed.cmake
  DEPENDS ${rules} passes/embed.cmake
  VERBATIM)
target_sources(passes PRIVATE embedded.c)

set(exports ${PROJECT_SOURCE_DIR}/capi/package/exports.map)
add_library(gradfuse SHARED)
# Objects and not archives, so that a name defined in two layers is an error.
foreach(layer ir passes codegen jit capi)
  target_sources(gradfuse PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
add_library(gradfuse::gradfuse ALIAS gradfuse)
set_target_properties(gradfuse PROPERTIES SOVERSION 0 LINK_DEPENDS ${exports})
target_link_libraries(gradfuse PRIVATE jit)
# The evaluator opens oneDNN itself, so linking must leave only that library's folder in the rpath.
target_link_options(gradfuse PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
target_include_directories(gradfuse PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/capi/include>)

# A shared LLVM's symbols meet those of any other in the process, so the library hides its own.
# The test programs, which link to `layers`, take the shared one, which is far quicker to link.
if(llvm_static)
  target_link_libraries(gradfuse PRIVATE llvm_archives)
  target_link_options(gradfuse PRIVATE LINKER:--gc-sections)
else()
  target_link_libraries(gradfuse PRIVATE ${llvm_shared})
endif()
if(llvm_shared)
  set(llvm_for_tests ${llvm_shared})
else()
  set(llvm_for_tests llvm_archives)
endif()
add_library(layers INTERFACE)
target_link_libraries(layers INTERFACE capi jit passes codegen ir ${llvm_for_tests})

# The command sees its own headers and the public one, and no others.
set(view ${PROJECT_BINARY_DIR}/layers/cli)
file(MAKE_DIRECTORY ${view}/capi)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/capi/cli ${view}/capi/cli SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS capi/cli/*.c)
add_executable(command ${sources})
set_target_properties(command PROPERTIES OUTPUT_NAME gradfuse)
target_include_directories(command PRIVATE ${view})
target_link_libraries(command PRIVATE gradfuse jansson m)

include(capi/package/install.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
