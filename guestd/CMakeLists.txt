pkg_check_modules(p11_kit REQUIRED p11-kit-1)

# It needs no C library, so that it loads whichever one the guest has.
berth_target(MODULE roots_module FOLDERS pkcs11)
target_include_directories(roots_module SYSTEM PRIVATE ${p11_kit_INCLUDE_DIRS})
target_compile_options(roots_module PRIVATE -ffreestanding -fno-stack-protector -fvisibility=hidden)
target_link_options(roots_module PRIVATE -nostdlib -s -Wl,--no-undefined)
set(roots_module ${CMAKE_CURRENT_BINARY_DIR}/libroots_module.so)
set_source_files_properties(trust/browsers.c PROPERTIES OBJECT_DEPENDS ${roots_module}
  COMPILE_DEFINITIONS ROOTS_MODULE="${roots_module}")

# Static, so that it runs whatever the guest's root file system holds.
berth_target(PROGRAM guestd FOLDERS . trust LINK portable protobuf-c event_core archive z zstd lzma nettle)
add_dependencies(guestd roots_module)
# --gc-sections drops libarchive's other formats, and with them the libraries that they would need.
target_link_options(guestd PRIVATE -static -Wl,--gc-sections)
set_target_properties(guestd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)
