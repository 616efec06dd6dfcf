set(headers "")
foreach(schema greeting status control parameters collective)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${schema}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND flatbuffers::flatc --cpp --scoped-enums --gen-object-api --reflect-types --cpp-std c++17
            -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.fbs
    DEPENDS ${schema}.fbs status.fbs)
  list(APPEND headers ${header})
endforeach()

add_library(flotilla_schemas INTERFACE ${headers})
target_include_directories(flotilla_schemas SYSTEM INTERFACE ${PROJECT_BINARY_DIR})
target_link_libraries(flotilla_schemas INTERFACE flatbuffers::flatbuffers)
