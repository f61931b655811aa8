# tests/hosts/ builds these under the sanitizers, and gives them their artifacts.
add_executable(test_core core.cpp)
target_link_libraries(test_core PRIVATE neml2aot Threads::Threads)

# With Clang and -fsanitize=fuzzer-no-link in CMAKE_CXX_FLAGS. The parsers are not exported.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz_loaders fuzz_loaders.cpp $<TARGET_OBJECTS:runtime>)
  target_include_directories(fuzz_loaders PRIVATE ../include ../src)
  target_link_libraries(fuzz_loaders PRIVATE $<TARGET_PROPERTY:neml2aot,LINK_LIBRARIES>)
  target_link_options(fuzz_loaders PRIVATE -fsanitize=fuzzer)
endif()
