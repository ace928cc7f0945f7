troupe_folder(kernels PUBLIC troupe_core PRIVATE found::dnnl found::highway)

# Each further target of Highway's would take as long to compile again. SVE's vectors have no size, so no array holds them.
target_compile_definitions(troupe_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

# The source says where a product and a sum are fused, so two copies of one loop round alike.
target_compile_options(troupe_kernels PRIVATE -ffp-contract=off)

# Highway includes each source again for every instruction set.
file(GLOB_RECURSE vectorised CONFIGURE_DEPENDS cpu/*.cpp)
set_source_files_properties(${vectorised} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
