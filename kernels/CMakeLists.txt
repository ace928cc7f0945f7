troupe_folder(kernels PUBLIC troupe_core PRIVATE found::dnnl found::highway OpenMP::OpenMP_CXX)
