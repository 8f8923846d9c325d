find_library(LLHTTP llhttp)
if(NOT LLHTTP)
  # Debian 12 has only the sources, which deploy/install-packages unpacks.
  set(unpacked ${PROJECT_SOURCE_DIR}/build/llhttp/usr/share)
  add_library(llhttp STATIC ${unpacked}/llhttp/api.c ${unpacked}/llhttp/http.c ${unpacked}/llhttp/llhttp.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${unpacked}/include/llhttp)
  target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
  set(LLHTTP llhttp)
endif()

# What guestd shares with the host. It names no library, because guestd links those statically.
berth_target(STATIC portable FOLDERS common/base common/model common/network common/stream common/channel common/tar
  LINK schemas)

# A program takes from this only what it uses, and --as-needed drops the other libraries.
berth_target(STATIC common
  FOLDERS common/bus common/client common/crypto common/db common/host common/http common/json common/pool common/service
          common/settings
  LINK portable ${LLHTTP} Threads::Threads PkgConfig::libprotobuf-c PkgConfig::libevent_core PkgConfig::libnats
       PkgConfig::libpq PkgConfig::jansson PkgConfig::inih PkgConfig::libcrypto PkgConfig::libbtrfsutil
       PkgConfig::libseccomp PkgConfig::libmnl PkgConfig::libcurl PkgConfig::libarchive PkgConfig::libssl
       PkgConfig::libevent_openssl)

berth_target(PROGRAM berth-edge FOLDERS edge edge/e2b LINK common PkgConfig::zlib)
target_include_directories(berth-edge PRIVATE edge)
berth_target(PROGRAM berth-builder FOLDERS builder LINK common)
berth_target(PROGRAM berth-scheduler FOLDERS scheduler LINK common)
berth_target(PROGRAM berth-credential FOLDERS credential LINK common)
berth_target(PROGRAM berth-node FOLDERS node LINK common)
berth_target(PROGRAM berth-volume FOLDERS volume LINK common PkgConfig::libzstd)
berth_target(PROGRAM berth-priv FOLDERS priv LINK common PkgConfig::libnftnl)
berth_target(STATIC worker FOLDERS gateway/worker LINK common PkgConfig::libnghttp2 PkgConfig::zlib PkgConfig::libbrotlidec
  PkgConfig::libzstd)
berth_target(PROGRAM berth-gateway FOLDERS gateway LINK worker PkgConfig::libevent_extra PkgConfig::libcares)
berth_target(PROGRAM berth FOLDERS cli cli/up LINK common)
target_include_directories(berth PRIVATE cli)

file(GLOB migrations CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/migrations/*.sql)
foreach(migration ${migrations})
  cmake_path(GET migration STEM name)
  string(APPEND embedded "EMBED(MIGRATION_${name}, \"migrations/${name}.sql\");\n")
  string(APPEND listed "MIGRATION_${name}, ")
endforeach()
file(CONFIGURE OUTPUT migrations.inc CONTENT "${embedded}static const char *const MIGRATIONS[] = {${listed}};\n")
target_include_directories(berth-scheduler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(scheduler/migrate.c PROPERTIES OBJECT_DEPENDS "${migrations}")
set_source_files_properties(edge/meta.c PROPERTIES OBJECT_DEPENDS ${PROJECT_BINARY_DIR}/schemas/openapi.json)
file(GLOB console CONFIGURE_DEPENDS edge/console/*)
set_source_files_properties(edge/console.c PROPERTIES OBJECT_DEPENDS "${console}"
  COMPILE_OPTIONS "-Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/edge;-Wa,-I${PROJECT_SOURCE_DIR}/build/xterm/usr/share/javascript")

# It is loaded into QEMU, which has no sanitizer runtime.
berth_target(MODULE berth-shim FOLDERS priv/shim)
target_compile_options(berth-shim PRIVATE -fno-sanitize=all)
target_link_options(berth-shim PRIVATE -fno-sanitize=all)
set_target_properties(berth-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/berth)
