berth_target(PROGRAM berth-simulated-node FOLDERS . LINK common)
set_target_properties(berth-simulated-node PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/loadtest)
