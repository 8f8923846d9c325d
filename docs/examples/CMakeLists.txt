berth_target(PROGRAM rollout FOLDERS . LINK schemas PkgConfig::libnats PkgConfig::libprotobuf-c)
set_target_properties(rollout PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
