# Each folder is one target. A folder may use only folders of earlier layers.
set(flotilla_layers
    "base"
    "config tensor"
    "optim net input"
    "backend"
    "graph table data"
    "cluster checkpoint vectors"
    "ps collective watch"
    "train"
    "roles/job"
    "roles/run"
    "roles/node"
    "roles/scheduler"
    "roles/commands"
    "convert draft launch serve"
    "client exports")

function(flotilla_library folder)
  cmake_parse_arguments(arg "SHARED" "" "USES;PUBLIC;PRIVATE" ${ARGN})
  set(below "")
  foreach(layer IN LISTS flotilla_layers)
    separate_arguments(layer)
    if(folder IN_LIST layer)
      break()
    endif()
    list(APPEND below ${layer})
  endforeach()

  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.h)
  list(FILTER files EXCLUDE REGEX "/(backend/cuda|input/arrow)/")  # Plug-ins have their own targets.
  foreach(file IN LISTS files)
    file(STRINGS ${file} includes REGEX "^#include \"[a-z]+/")
    list(TRANSFORM includes REPLACE "^#include \"(roles/[a-z]+|[a-z]+)/.*" "\\1")
    list(REMOVE_ITEM includes ${folder} schemas ${below})
    if(includes)
      message(FATAL_ERROR "${file} includes from ${includes}, which is not below ${folder}")
    endif()
  endforeach()

  list(TRANSFORM arg_USES PREPEND flotilla_)
  string(REPLACE "roles/" "" folder ${folder})
  if(arg_SHARED)
    add_library(flotilla_${folder} SHARED ${files})
    target_link_libraries(flotilla_${folder} PRIVATE ${arg_USES} ${arg_PRIVATE})
    return()
  endif()
  add_library(flotilla_${folder} STATIC ${files})
  target_include_directories(flotilla_${folder} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(flotilla_${folder} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

flotilla_library(base PUBLIC fmt::fmt Threads::Threads
                 PRIVATE spdlog::spdlog PkgConfig::xxhash FastFloat::fast_float ${CMAKE_DL_LIBS})
flotilla_library(config USES base PRIVATE yaml-cpp)
flotilla_library(tensor USES base)
flotilla_library(optim USES config tensor)
flotilla_library(net USES tensor schemas PRIVATE Boost::headers OpenSSL::SSL)
flotilla_library(input USES config PRIVATE PkgConfig::codecs simdjson::simdjson)
flotilla_library(backend USES optim tensor PRIVATE DNNL::dnnl hwy::hwy ${GOMP_LIBRARY}
                 ${CMAKE_DL_LIBS})
target_compile_options(flotilla_backend PRIVATE -fopenmp-simd -fno-trapping-math)
target_compile_definitions(flotilla_backend PRIVATE FLOTILLA_VECTORIZES)
if(FLOTILLA_SANITIZE)
  target_compile_options(flotilla_backend PRIVATE -O1)
  target_compile_definitions(flotilla_backend PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
endif()
if(FLOTILLA_SANITIZE MATCHES fuzzer)
  target_compile_definitions(flotilla_backend PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
# Highway's files include themselves.
set_target_properties(flotilla_backend PROPERTIES UNITY_BUILD OFF)
flotilla_library(graph USES backend)
file(GLOB op_files CONFIGURE_DEPENDS graph/ops/*.cc)
list(TRANSFORM op_files REPLACE "^.*/(.*)[.]cc$" "FLOTILLA_OPS(\\1)")
list(JOIN op_files "\n" op_files)
file(CONFIGURE OUTPUT ops/op_files.inc CONTENT "@op_files@\n" @ONLY)
target_include_directories(flotilla_graph SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/ops)
flotilla_library(table USES backend PRIVATE RocksDB::rocksdb-shared)
flotilla_library(data USES input optim)
flotilla_library(cluster USES config net table data PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(checkpoint USES table data PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(vectors USES data)
flotilla_library(ps USES cluster)
flotilla_library(collective USES cluster)
flotilla_library(watch USES cluster PRIVATE Boost::headers nlohmann_json::nlohmann_json)
flotilla_library(train USES ps collective graph data)
flotilla_library(roles/job USES train checkpoint vectors watch PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(roles/run USES job PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(roles/node USES run PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(roles/scheduler USES node PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(roles/commands USES scheduler PRIVATE nlohmann_json::nlohmann_json)
flotilla_library(convert USES commands)
flotilla_library(draft USES commands)
flotilla_library(launch USES commands)
flotilla_library(serve USES commands PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
flotilla_library(exports USES serve PRIVATE nlohmann_json::nlohmann_json ONNX::onnx_proto)
flotilla_library(client SHARED USES serve PRIVATE ${GOMP_LIBRARY})
target_compile_definitions(flotilla_base PUBLIC FLOTILLA_VERSION="${PROJECT_VERSION}")

# Users see the client library as <flotilla/client.h> and Flotilla::flotilla, and nothing below it.
foreach(header client.h errors.h model.h)
  configure_file(client/${header} ${PROJECT_BINARY_DIR}/include/flotilla/${header} COPYONLY)
endforeach()
target_include_directories(flotilla_client INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
target_compile_features(flotilla_client PUBLIC cxx_std_20)
target_compile_options(flotilla_client PRIVATE -ftree-vectorize)
target_link_options(flotilla_client PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(flotilla_client PROPERTIES OUTPUT_NAME flotilla EXPORT_NAME flotilla SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(SKBUILD OR FLOTILLA_PYTHON)
  add_subdirectory(python)
endif()

# The status page, as a string literal.
foreach(part html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS watch/page.${part})
  file(READ watch/page.${part} page_${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
file(CONFIGURE OUTPUT page/page_text.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(flotilla_watch SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page)

if(CUDAToolkit_FOUND)
  add_subdirectory(backend/cuda)
endif()
if(NOT FLOTILLA_SANITIZE)
  add_subdirectory(input/arrow)
endif()
