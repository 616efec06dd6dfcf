add_subdirectory(fuzz)
if(FLOTILLA_SANITIZE MATCHES fuzzer)
  return()
endif()

find_package(Catch2 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cc unit/simulator/*.cc)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE flotilla_commands Catch2::Catch2WithMain hwy::hwy)
target_compile_options(unit_tests PRIVATE -Og)
target_compile_definitions(unit_tests PRIVATE FLOTILLA_SOURCE="${PROJECT_SOURCE_DIR}")
# A simulated cluster has one thread, and takes minutes under the thread sanitizer.
if(FLOTILLA_SANITIZE STREQUAL "thread")
  set(selection "~[simulator]")
endif()
add_test(NAME unit_tests COMMAND unit_tests ${selection})
set_tests_properties(unit_tests PROPERTIES TIMEOUT 1200)

add_executable(communicator_checks ranks/communicator_checks.cc)
target_link_libraries(communicator_checks PRIVATE flotilla_collective)
foreach(ranks 1 3 4 7)
  add_test(NAME mesh_${ranks} COMMAND communicator_checks mesh ${ranks})
endforeach()

add_executable(ratings ../configs/examples/ratings.cc)
target_link_libraries(ratings PRIVATE flotilla_client)

if(NOT FLOTILLA_SANITIZE)
  file(GLOB sources CONFIGURE_DEPENDS bench/parts/*.cc)
  add_executable(bench_parts ${sources})
  target_link_libraries(bench_parts PRIVATE flotilla_commands DNNL::dnnl ${GOMP_LIBRARY})
  add_library(count_allocations MODULE cluster/count_allocations.cc)
  add_library(die_on_save MODULE cluster/die_on_save.cc)
endif()

# The plug-in's own sources, built for the CPU. The stand-in needs NVIDIA's headers.
if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY AND CUDNN_INCLUDE_DIR)
  add_subdirectory(stand_in)
  add_library(stand_in_plugin MODULE ${flotilla_cuda_sources})
  set_source_files_properties(${flotilla_cuda_sources} PROPERTIES LANGUAGE CXX)
  target_link_libraries(stand_in_plugin PRIVATE flotilla_tensor flotilla_stand_in ${CMAKE_DL_LIBS})
  foreach(ranks 1 3 4)
    add_test(NAME nccl_${ranks} COMMAND communicator_checks nccl ${ranks})
  endforeach()
  set_tests_properties(unit_tests nccl_1 nccl_3 nccl_4 PROPERTIES
                       ENVIRONMENT FLOTILLA_CUDA_PLUGIN=$<TARGET_FILE:stand_in_plugin>)
endif()
