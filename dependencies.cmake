# Makes a target of each dependency, or stops with one message that names all the missing ones.
# CMAKE_PREFIX_PATH adds places to look, LLVM_CONFIG chooses an LLVM, and DNNL_ROOT a oneDNN.

set(missing_names "")
set(missing_packages "")
macro(note_missing name package)
  list(APPEND missing_names "${name}")
  list(APPEND missing_packages ${package})
endmacro()

# With no LIBRARY, the dependency is only a header.
macro(find_dependency_files target name package)
  cmake_parse_arguments(wanted "" "HEADER;LIBRARY" "" ${ARGN})
  string(TOUPPER ${target} prefix)
  add_library(${target} INTERFACE IMPORTED)
  find_path(${prefix}_INCLUDE_DIR ${wanted_HEADER} HINTS ${${prefix}_ROOT} PATH_SUFFIXES include)
  target_include_directories(${target} INTERFACE ${${prefix}_INCLUDE_DIR})
  if(wanted_LIBRARY)
    find_library(${prefix}_LIBRARY ${wanted_LIBRARY} HINTS ${${prefix}_ROOT} PATH_SUFFIXES lib)
    target_link_libraries(${target} INTERFACE ${${prefix}_LIBRARY})
  endif()
  if(NOT ${prefix}_INCLUDE_DIR OR (wanted_LIBRARY AND NOT ${prefix}_LIBRARY))
    note_missing("${name}" ${package})
  endif()
endmacro()

function(ask_llvm_config program result)
  execute_process(COMMAND ${program} ${ARGN} OUTPUT_VARIABLE answer ERROR_QUIET
                  RESULT_VARIABLE failed OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    set(answer "")
  endif()
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

# Makes the target `llvm` if `program` belongs to an LLVM of a supported version, headers and all.
# The lists `llvm_static` and `llvm_shared` are its libraries of each kind, and one may be empty.
function(try_llvm program)
  ask_llvm_config(${program} version --version)
  ask_llvm_config(${program} includes --includedir)
  ask_llvm_config(${program} shared --link-shared --libfiles)
  if(NOT GRADFUSE_SHARED_LLVM)
    ask_llvm_config(${program} static --link-static --libfiles orcjit x86codegen aarch64codegen)
    string(REPLACE " /" ";/" static "${static}")
  endif()
  if(version MATCHES "^(19|20|21|22)\\." AND EXISTS "${includes}/llvm-c/LLJIT.h"
     AND (shared OR static))
    add_library(llvm INTERFACE IMPORTED)
    target_include_directories(llvm INTERFACE ${includes})
    set(llvm_static "${static}" PARENT_SCOPE)
    set(llvm_shared "${shared}" PARENT_SCOPE)
    ask_llvm_config(${program} tools --bindir)
    set(LLVM_TOOLS ${tools} PARENT_SCOPE)
    message(STATUS "Found LLVM ${version}: ${program}")
  endif()
endfunction()

set(LLVM_CONFIG "" CACHE STRING "The llvm-config of the LLVM to use; empty to search")
if(LLVM_CONFIG)
  try_llvm(${LLVM_CONFIG})
  if(NOT TARGET llvm)
    message(FATAL_ERROR "LLVM_CONFIG is ${LLVM_CONFIG}, which is not LLVM 19 to 22 with its headers "
                        "and libraries (on Debian, llvm-19-dev).")
  endif()
endif()
foreach(suffix -19 -20 -21 -22 "")
  find_program(candidate${suffix} llvm-config${suffix})
  if(candidate${suffix} AND NOT TARGET llvm)
    try_llvm(${candidate${suffix}})
  endif()
  unset(candidate${suffix} CACHE)
endforeach()
if(NOT TARGET llvm)
  note_missing("LLVM 19 to 22" llvm-19-dev)
endif()

# What LLVM's static libraries call. llvm-config would add Z3 and libxml2, which these do not. The
# names are those of the libraries for run time, which any system with that LLVM has.
if(llvm_static)
  set(GRADFUSE_LLVM_NEEDS "libstdc++.so.6;libz.so.1;libzstd.so.1"
      CACHE STRING "The files that a static LLVM is linked with")
  list(TRANSFORM GRADFUSE_LLVM_NEEDS PREPEND -l: OUTPUT_VARIABLE needs)
  list(GET llvm_static 0 first)
  get_filename_component(folder ${first} DIRECTORY)
  add_library(llvm_archives INTERFACE IMPORTED)
  target_link_directories(llvm_archives INTERFACE ${folder})
  target_link_libraries(llvm_archives INTERFACE ${llvm_static} ${needs})
endif()

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)
if(NOT OpenMP_C_FOUND)
  note_missing(OpenMP libomp-dev)
endif()
find_dependency_files(dnnl oneDNN libdnnl-dev HEADER oneapi/dnnl/dnnl.h LIBRARY dnnl)
find_dependency_files(jansson Jansson libjansson-dev HEADER jansson.h LIBRARY jansson)
find_dependency_files(xxhash xxHash libxxhash-dev HEADER xxhash.h)
find_dependency_files(uthash uthash uthash-dev HEADER uthash.h)
if(BUILD_TESTING)
  find_dependency_files(cmocka "cmocka (unless BUILD_TESTING is OFF)" libcmocka-dev
                        HEADER cmocka.h LIBRARY cmocka)
endif()

if(missing_names)
  list(JOIN missing_names ", " names)
  list(JOIN missing_packages " " packages)
  message(FATAL_ERROR "gradfuse needs ${names}. On Debian or Ubuntu:\n"
                      "  apt-get install ${packages}\n")
endif()
