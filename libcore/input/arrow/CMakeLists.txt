# The plug-in for Parquet, ORC and S3. It is built on the system's Arrow if there is one, and else on
# the libraries of Apache's pyarrow wheel, which deploy/build unpacks into build/arrow/.
set(FLOTILLA_PYARROW ${PROJECT_SOURCE_DIR}/build/arrow CACHE PATH "Where pip has put pyarrow")
set(wheel ${FLOTILLA_PYARROW}/pyarrow)
file(GLOB wheel_libraries ${wheel}/libarrow.so.* ${wheel}/libarrow_s3.so.* ${wheel}/libparquet.so.*)
find_package(Parquet CONFIG QUIET)
if(NOT (Parquet_FOUND AND ARROW_ORC AND ARROW_S3) AND NOT wheel_libraries)
  message(WARNING "Apache Arrow was not found, so Parquet, ORC and S3 cannot be read")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(flotilla_arrow MODULE ${sources})
target_link_libraries(flotilla_arrow PRIVATE flotilla_base)
target_link_options(flotilla_arrow PRIVATE LINKER:--no-undefined)
set_target_properties(flotilla_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      INSTALL_RPATH $ORIGIN)
install(TARGETS flotilla_arrow DESTINATION lib/flotilla COMPONENT arrow)
if(Parquet_FOUND AND ARROW_ORC AND ARROW_S3)
  find_package(ArrowS3 CONFIG QUIET)
  target_link_libraries(flotilla_arrow PRIVATE Parquet::parquet_shared
                        $<TARGET_NAME_IF_EXISTS:ArrowS3::arrow_s3_shared>)
else()
  target_include_directories(flotilla_arrow SYSTEM PRIVATE ${wheel}/include)
  target_link_libraries(flotilla_arrow PRIVATE ${wheel_libraries})
  file(GLOB licences ${FLOTILLA_PYARROW}/pyarrow-*.dist-info/licenses/*)
  install(FILES ${wheel_libraries} DESTINATION lib/flotilla COMPONENT arrow)
  install(FILES ${licences} DESTINATION share/doc/flotilla-arrow COMPONENT arrow)
endif()
