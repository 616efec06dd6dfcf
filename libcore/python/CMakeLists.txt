# The Python package. A wheel holds it with the client library and the three programs. In a checkout
# it is put together in python/ of the build folder.
if(FLOTILLA_PYTHON)
  set(Python_EXECUTABLE ${FLOTILLA_PYTHON})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS core.cc)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_definitions(_core PRIVATE FLOTILLA_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE flotilla_client)
set(package ${PROJECT_BINARY_DIR}/python/flotilla)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS flotilla/*.py*)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core DESTINATION flotilla COMPONENT python)
  install(TARGETS flotilla_client LIBRARY DESTINATION flotilla COMPONENT python NAMELINK_SKIP)
  install(PROGRAMS $<TARGET_FILE:ms-sched> $<TARGET_FILE:pserver> $<TARGET_FILE:worker>
          DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
