# NEML2's package name and targets. libtorch is found as for neml2aot's component `aoti`, or else
# where pip puts it: beside this package.
get_filename_component(_neml2_prefix ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
list(APPEND CMAKE_PREFIX_PATH ${_neml2_prefix}/../torch)
find_package(neml2aot REQUIRED COMPONENTS aoti PATHS ${_neml2_prefix} NO_DEFAULT_PATH)
list(POP_BACK CMAKE_PREFIX_PATH)

if(NOT TARGET neml2::aoti)
  add_library(neml2::aoti INTERFACE IMPORTED)
  target_link_libraries(neml2::aoti INTERFACE ${_neml2_prefix}/lib/libneml2.so neml2aot::aoti)
  add_library(neml2::eager INTERFACE IMPORTED)
  target_link_libraries(neml2::eager INTERFACE ${_neml2_prefix}/lib/libneml2_eager.so neml2::aoti)
endif()
