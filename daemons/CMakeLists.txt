add_library(flotilla_command_lines STATIC command_lines.cc)
target_link_libraries(flotilla_command_lines PUBLIC flotilla_convert flotilla_draft flotilla_exports
                      flotilla_launch PRIVATE CLI11::CLI11)

foreach(program ms-sched pserver worker)
  string(REPLACE "-" "_" source ${program})
  add_executable(${program} ${source}.cc)
  target_link_libraries(${program} PRIVATE flotilla_command_lines)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(FLOTILLA_SANITIZE)
    target_link_options(${program} PRIVATE -no-pie)  # It saves relocating the sanitizers' records.
  endif()
endforeach()

add_custom_target(programs DEPENDS ms-sched pserver worker flotilla_client)
foreach(plugin flotilla_arrow flotilla_cuda)
  if(TARGET ${plugin})
    add_dependencies(programs ${plugin})
  endif()
endforeach()
