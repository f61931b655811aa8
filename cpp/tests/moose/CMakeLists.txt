# A project of its own, which finds the prefix under NEML2's name.
cmake_minimum_required(VERSION 3.20)
project(moose LANGUAGES CXX)

find_package(neml2 CONFIG REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED)
add_executable(moose moose.cpp)
target_link_libraries(moose PRIVATE neml2::eager MPI::MPI_CXX)
