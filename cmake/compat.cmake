# NEML2's headers, libraries and package files, so that the prefix can also be a host's NEML2_DIR.

# It holds the runtime too, since a host that was written for NEML2 links nothing else.
add_runtime_library(neml2 cpp/compat/src/exports.map cpp/compat/src/log.cpp)
target_include_directories(neml2 PUBLIC cpp/compat/include)

add_library(neml2_eager SHARED cpp/compat/src/eager.cpp)
target_link_libraries(neml2_eager PRIVATE neml2 ${CMAKE_DL_LIBS})
set_target_properties(neml2_eager PROPERTIES INSTALL_RPATH $ORIGIN)

# pip puts torch beside this package. One that the build can see elsewhere comes second.
find_python_package_folder(torch_folder torch)
foreach(folder IN ITEMS "\${prefix}/../torch" ${torch_folder})
  string(REPLACE " " "\\ " folder "${folder}")
  string(APPEND torch_includes " -I${folder}/include -I${folder}/include/torch/csrc/api/include")
  string(APPEND torch_libs " -L${folder}/lib -Wl,-rpath,${folder}/lib")
endforeach()
configure_file(cmake/neml2.pc.in neml2.pc @ONLY)

install(TARGETS neml2 neml2_eager LIBRARY DESTINATION lib)
install(DIRECTORY cpp/compat/include/ DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/neml2.pc DESTINATION share/pkgconfig)
install(FILES cmake/neml2Config.cmake DESTINATION share/cmake/neml2)
