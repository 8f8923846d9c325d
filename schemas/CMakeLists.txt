file(GLOB protos CONFIGURE_DEPENDS *.proto)
foreach(proto ${protos})
  get_filename_component(name ${proto} NAME_WE)
  list(APPEND generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb-c.c ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb-c.h)
endforeach()
add_custom_command(OUTPUT ${generated} DEPENDS ${protos}
  COMMAND protoc-c --c_out=${CMAKE_CURRENT_BINARY_DIR} -I${CMAKE_CURRENT_SOURCE_DIR} ${protos})

add_custom_command(OUTPUT openapi.json DEPENDS openapi.yaml VERBATIM
  COMMAND /usr/bin/python3 -c "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), open(sys.argv[2], 'w'))"
          ${CMAKE_CURRENT_SOURCE_DIR}/openapi.yaml openapi.json)

add_library(schemas STATIC ${generated} ${CMAKE_CURRENT_BINARY_DIR}/openapi.json)
target_include_directories(schemas PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(schemas SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
# Where EMBED() finds its files.
target_compile_options(schemas INTERFACE -Wa,-I${CMAKE_CURRENT_SOURCE_DIR} -Wa,-I${CMAKE_CURRENT_BINARY_DIR})
