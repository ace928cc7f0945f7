troupe_folder(model PUBLIC troupe_kernels troupe_comm troupe_io)
