berth_target(PROGRAM berth-floor FOLDERS . LINK common)
target_sources(berth-floor PRIVATE ../services/node/qemu_command.c)
target_include_directories(berth-floor PRIVATE ../services/node)
set_target_properties(berth-floor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/loadtest)
