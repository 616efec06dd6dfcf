find_package(Catch2 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE flotilla_roles Catch2::Catch2WithMain hwy::hwy)
target_compile_options(unit_tests PRIVATE -O1)
add_test(NAME unit_tests COMMAND unit_tests)
set_tests_properties(unit_tests PROPERTIES TIMEOUT 1200)
