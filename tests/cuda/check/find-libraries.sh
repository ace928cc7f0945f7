# For `run` and `rebuild`. Sets $python, and $nvidia to the folders of NVIDIA's libraries, each after a colon.
nvidia=
add_folders() {
  for folder; do
    if [ -d "$folder" ]; then nvidia=$nvidia:$folder; fi
  done
}

# Wheels for another major version of CUDA have an NCCL and a cuDNN of the same names, so cuBLASLt decides.
python=$(command -v "${PYTHON:-python3}")
if [ -n "$python" ]; then
  while read -r site; do
    for library in "$site"/nvidia/*/lib/libcublasLt.so."$cuda_major"; do
      if [ -f "$library" ]; then add_folders "$site"/nvidia/*/lib; fi
    done
  done <<END
$("$python" -c 'import sys; print(*sys.path, sep="\n")')
END
fi
for toolkit in "${CUDA_HOME:-}" /usr/local/cuda-"$cuda_major"* /usr/local/cuda /opt/cuda; do
  if [ -f "$toolkit/lib64/libcublasLt.so.$cuda_major" ] || [ -f "$toolkit/lib/libcublasLt.so.$cuda_major" ]; then
    add_folders "$toolkit/lib64" "$toolkit/lib"
  fi
done
# Where container runtimes mount the driver.
add_folders /usr/local/nvidia/lib64
