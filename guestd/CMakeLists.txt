# Static, so that it runs whatever the guest's root file system holds.
berth_target(PROGRAM guestd FOLDERS . LINK portable protobuf-c event_core archive z zstd)
# --gc-sections drops libarchive's other formats, and with them the libraries that they would need.
target_link_options(guestd PRIVATE -static -Wl,--gc-sections)
set_target_properties(guestd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)
