"""Keys that the `vta_config.json` of TVM or of a fork carries, and a `Config` does not."""

#: These would change the encoding. Each has the one value that we have, and what others mean.
FIXED_KEYS = {
    "LOG_UOP_WIDTH": (5, "micro-ops of other than 32 bits"),
    "LOG_INP_FACTOR_RESTRICT": (0, "narrower loop factors"),
    "LOG_WGT_FACTOR_RESTRICT": (0, "narrower loop factors"),
    "LOG_ACC_FACTOR_RESTRICT": (0, "narrower loop factors"),
}

_PIPELINE_STAGES = (
    *(f"WRITE_PIPE_{memory}" for memory in ("INP", "WGT", "ACC", "OUT")),
    *(f"VME_DATA_PIPE_{memory}" for memory in ("INP", "WGT", "ACC", "UOP")),
    *("GEMM_RD_DATA_PIPE", "GEMM_RD_UOP_PIPE", "GEMM_INP_IDX_PIPE", "ALU_RD_DATA_PIPE"),
    *("BLOCK_OUT_SPLIT_FACTOR", "INP_SP_SPLIT_FACTOR"),
)

#: These steer their own hardware's build, its bus or their compiler. Our programs run the same.
PASSIVE_KEYS = (
    # TVM's, up to 0.6, and those of forks that keep its hardware.
    *("HW_FREQ", "HW_CLK_TARGET", "GEMM_II", "TALU_II", "FPGA_DEVICE", "LOG_BUS_WIDTH"),
    # Intel Labs' fork.
    *("SHL_MEM_AXI_DATA_BITS", "SHL_VME_CLT_TAG_BITS", "MAX_BURST_LENGTH"),
    *("DPI_LEN_BITS", "DPI_ADDR_BITS", "DPI_DATA_BITS", "DPI_TAG_BITS", "DPI_DELAY"),
    *("ENABLE_INSTRUCTION_CLP", "ENABLE_VTHREAD", "VTHREAD_NAME"),
    *("ENABLE_RUNTIME_GREEDY_UOP_LOADS", "ENABLE_RUNTIME_VALUE_BASED_UOP_CONSOLIDATION"),
    *(f"VTA_CORE_{stage}" for stage in _PIPELINE_STAGES),
)
