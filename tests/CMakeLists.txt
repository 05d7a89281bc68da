file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(support STATIC ${sources})
target_include_directories(support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(support PUBLIC layers cmocka)

set(timeout 600)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(timeout 7200)
endif()

# Each test_NAME.c is a cmocka program, labelled with its folder. One that defines __wrap_F is
# linked so that the library's calls to F reach it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(folder ${source} DIRECTORY)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE support)
  file(READ ${source} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  string(REGEX MATCHALL "__wrap_[a-zA-Z0-9_]+" wrappers "${text}")
  list(TRANSFORM wrappers REPLACE "^__wrap_" "LINKER:--wrap=")
  target_link_options(${name} PRIVATE ${wrappers})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${folder} TIMEOUT ${timeout})
endforeach()

target_link_libraries(test_amx PRIVATE llvm) # for its headers
target_sources(test_statistics PRIVATE ${PROJECT_SOURCE_DIR}/capi/cli/statistics.c)

add_subdirectory(fuzz)

add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS bench/engine.c)
if(sources)
  add_executable(bench_engine ${sources})
  target_link_libraries(bench_engine PRIVATE gradfuse dnnl m)
  add_dependencies(benchmarks bench_engine)
endif()

# tests/harness.py reads this.
set(static_llvm no)
if(llvm_static)
  set(static_llvm yes)
endif()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/tests.ini CONTENT [=[
[build]
compiler = @CMAKE_C_COMPILER@
sanitizers = @GRADFUSE_SANITIZE@
llvm_tools = @LLVM_TOOLS@
static_llvm = @static_llvm@
]=])
