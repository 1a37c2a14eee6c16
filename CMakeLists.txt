cmake_minimum_required(VERSION 3.26)
project(streamsched LANGUAGES CXX)

option(STREAMSCHED_MODULES "Build the Cython modules" ON)
option(STREAMSCHED_TESTS "Build tests/native" OFF)
option(STREAMSCHED_STRICT "Treat warnings in our C++ as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# One unit for all the C++ compiles faster, and lets the compiler inline across files.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# -O3 costs build time, and only the CPU device's fills gain from it.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_compile_options(-ffunction-sections -fno-plt)
  add_link_options(-Wl,--gc-sections)
endif()
find_package(Threads REQUIRED)

set(package ${PROJECT_SOURCE_DIR}/streamsched)

# Each module takes what it needs from this library, so the library has no global state to share.
file(GLOB sources CONFIGURE_DEPENDS ${package}/_*/*.cpp ${package}/_backends/*/driver.cpp)
add_library(engine STATIC ${sources})
set_target_properties(engine PROPERTIES UNITY_BUILD ON)
target_include_directories(engine PUBLIC ${package})
target_link_libraries(engine PUBLIC Threads::Threads)
set(strict $<$<BOOL:${STREAMSCHED_STRICT}>:-Wall -Wextra -Wpedantic -Wshadow -Werror>)
target_compile_options(engine PRIVATE ${strict} $<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize>)

if(STREAMSCHED_TESTS)
  file(GLOB tests CONFIGURE_DEPENDS tests/native/*.cpp)
  add_executable(native_tests ${tests})
  set_target_properties(native_tests PROPERTIES UNITY_BUILD ON)
  set_source_files_properties(tests/native/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(native_tests PRIVATE engine)
  target_compile_options(native_tests PRIVATE ${strict})
endif()

if(NOT STREAMSCHED_MODULES)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${package}/_*/*.pyx)

# pip gives each install a new folder, so adding an extra would otherwise compile everything again.
if(SKBUILD AND SKBUILD_STATE STREQUAL "editable")
  file(GLOB_RECURSE inputs ${package}/*.cpp ${package}/*.h ${package}/*.pyx ${package}/*.px[di])
  set(fresh ON)
  foreach(module ${modules})
    string(REPLACE ".pyx" ".${Python_SOABI}.so" built ${PROJECT_SOURCE_DIR}/${module})
    foreach(input ${inputs} ${CMAKE_CURRENT_LIST_FILE})
      if(${input} IS_NEWER_THAN ${built})
        set(fresh OFF)
      endif()
    endforeach()
  endforeach()
  if(fresh)
    set_target_properties(engine PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
endif()

# One run of Cython and one precompiled header serve all, since each costs seconds to start.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS ${package}/*.pyx ${package}/*.px[di])
list(TRANSFORM modules REPLACE "(.*)[.]pyx" "${PROJECT_BINARY_DIR}/\\1.cpp" OUTPUT_VARIABLE generated)
file(CONFIGURE OUTPUT translate.py CONTENT [[
import gc, pathlib, sys
from Cython.Compiler import Main, Options
gc.disable()  # It would take a third of the time.
Options.warning_errors = True
rules = dict(language_level=3, auto_pickle=False, nonecheck=True, binding=False, emit_code_comments=False)
rules["optimize.unpack_method_calls"] = False  # A tenth of the code, for calls that are rare.
for module in sys.argv[2:]:
    out = pathlib.Path(sys.argv[1], module).with_suffix(".cpp")
    out.parent.mkdir(parents=True, exist_ok=True)
    options = dict(output_file=str(out), cplus=True, include_path=["."], compiler_directives=rules)
    if Main.compile(module, **options).num_errors:
        sys.exit(1)
]])
add_custom_command(
  OUTPUT ${generated}
  COMMAND Python::Interpreter ${PROJECT_BINARY_DIR}/translate.py ${PROJECT_BINARY_DIR} ${modules}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${parts}
  VERBATIM)
add_custom_target(translated DEPENDS ${generated})

foreach(module source IN ZIP_LISTS modules generated)
  cmake_path(GET module PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  python_add_library(module${name} MODULE WITH_SOABI ${source})
  add_dependencies(module${name} translated)
  set_target_properties(module${name} PROPERTIES OUTPUT_NAME native DEFINE_SYMBOL ""
    LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/${folder}>)
  target_link_libraries(module${name} PRIVATE engine Python::NumPy)
  target_compile_definitions(module${name} PRIVATE PY_SSIZE_T_CLEAN CYTHON_CLINE_IN_TRACEBACK=0
    NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
  target_compile_options(module${name} PRIVATE $<$<BOOL:${STREAMSCHED_STRICT}>:-Wall -Werror>)
  if(first)
    target_precompile_headers(module${name} REUSE_FROM ${first})
  else()
    set(first module${name})
    target_precompile_headers(${first} PRIVATE <Python.h> ${package}/_engine/engine.h)
  endif()
  if(SKBUILD_STATE STREQUAL "editable")
    # Beside the source, so that the checkout imports in any interpreter of this version.
    set_target_properties(module${name} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_SOURCE_DIR}/${folder}>)
  else()
    install(TARGETS module${name} LIBRARY DESTINATION ${folder})
  endif()
endforeach()
