cmake_minimum_required(VERSION 3.20)
project(neml2aot VERSION 0.3.0 LANGUAGES CXX)

option(NEML2AOT_PYTHON "Build the Python module" OFF)
option(NEML2AOT_TESTS "Build the C++ tests of the core" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Werror)

# nmhit, nlohmann-json and Eigen come as Python packages, or from the system.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
function(find_python_package_folder variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "from importlib.util import find_spec; print(*find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
find_python_package_folder(nmhit_folder nmhit)
find_python_package_folder(json_folder nlohmann_json)
find_python_package_folder(cmeel_folder cmeel)
find_path(NMHIT_INCLUDE nmhit/nmhit.h HINTS ${nmhit_folder}/include REQUIRED NO_CACHE)
find_library(NMHIT_LIBRARY libnmhit.a HINTS ${nmhit_folder}/lib REQUIRED NO_CACHE)
find_path(JSON_INCLUDE nlohmann/json.hpp HINTS ${json_folder}/include REQUIRED NO_CACHE)
find_path(EIGEN_INCLUDE unsupported/Eigen/CXX11/ThreadPool HINTS ${cmeel_folder}.prefix/include
          PATH_SUFFIXES eigen3 REQUIRED NO_CACHE)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/src/*.cpp)
add_library(runtime OBJECT ${sources})
set_target_properties(runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(runtime PRIVATE cpp/include cpp/src)
target_include_directories(runtime SYSTEM PRIVATE ${NMHIT_INCLUDE} ${JSON_INCLUDE} ${EIGEN_INCLUDE})

function(add_runtime_library name exports)
  add_library(${name} SHARED $<TARGET_OBJECTS:runtime> ${ARGN})
  target_link_libraries(${name} PRIVATE ${NMHIT_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/${exports})
  # nmhit's wheel names this marker of GCC 13's library but never uses it. Left undefined, it would
  # stop every host from linking with an older library.
  target_link_options(${name} PRIVATE LINKER:--defsym=_ZSt21ios_base_library_initv=0)
endfunction()

add_runtime_library(neml2aot cpp/src/api/exports.map)
target_include_directories(neml2aot PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>
                                           $<INSTALL_INTERFACE:include>)
target_compile_features(neml2aot INTERFACE cxx_std_17)

install(TARGETS neml2aot EXPORT neml2aot LIBRARY DESTINATION lib)
install(DIRECTORY cpp/include/ DESTINATION include)

# Every path in these files is relative to the file, so that the prefix can move.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(neml2aotConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/neml2aot.pc.in neml2aot.pc @ONLY)
install(EXPORT neml2aot NAMESPACE neml2aot:: FILE neml2aotTargets.cmake DESTINATION lib/cmake/neml2aot)
install(FILES cmake/neml2aotConfig.cmake ${PROJECT_BINARY_DIR}/neml2aotConfigVersion.cmake
        DESTINATION lib/cmake/neml2aot)
install(FILES ${PROJECT_BINARY_DIR}/neml2aot.pc DESTINATION lib/pkgconfig)

include(cmake/compat.cmake)

if(NEML2AOT_TESTS)
  add_subdirectory(cpp/tests)
endif()

if(NEML2AOT_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_python_package_folder(pybind11_folder pybind11)
  find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_folder})
  # The makers of DLPack ship its header in this package.
  find_python_package_folder(tvm_folder tvm_ffi)
  find_path(DLPACK_INCLUDE dlpack/dlpack.h HINTS ${tvm_folder}/include REQUIRED NO_CACHE)
  pybind11_add_module(_runtime NO_EXTRAS cpp/python/module.cpp)
  target_include_directories(_runtime SYSTEM PRIVATE ${DLPACK_INCLUDE})
  target_link_libraries(_runtime PRIVATE neml2aot)
  set_target_properties(_runtime PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _runtime LIBRARY DESTINATION .)
endif()
