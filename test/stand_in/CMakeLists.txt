# Shared, so that a process has one set of devices, and so that its thread-local data lies apart
# from that of the kernels. It is never unloaded, because NCCL's threads may outlive a plug-in.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cc libraries/*.cc nccl/*.cc probe_only/*.cc)
add_library(flotilla_stand_in SHARED ${sources})
set(toolkit_folders ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_include_directories(flotilla_stand_in PUBLIC include PRIVATE .)
target_include_directories(flotilla_stand_in SYSTEM PUBLIC ${toolkit_folders})
# A kernel's shared memory is a global here.
target_compile_options(flotilla_stand_in INTERFACE -Wno-unknown-pragmas ${fenced_globals})
target_link_libraries(flotilla_stand_in
                      PRIVATE DNNL::dnnl fmt::fmt ${GOMP_LIBRARY} Threads::Threads)
target_link_options(flotilla_stand_in PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(flotilla_stand_in PROPERTIES CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The sanitizers cannot follow a change of stacks.
set_source_files_properties(runtime/grid.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# For the test that compiles the probes.
file(GENERATE OUTPUT toolkit_folders.txt CONTENT "$<JOIN:${toolkit_folders},\n>\n")

file(GLOB checks CONFIGURE_DEPENDS checks/*.cc)
add_executable(stand_in_checks ${checks})
target_link_libraries(stand_in_checks PRIVATE flotilla_stand_in Threads::Threads)
set_target_properties(stand_in_checks PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
