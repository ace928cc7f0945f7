// The calls by which cuDNN loads the code that it has compiled. Each succeeds, and nothing can run.
namespace {

char anything;

}  // namespace

extern "C" {

int cuLibraryLoadData(void** library) {
  *library = &anything;
  return 0;
}

int cuLibraryGetKernel(void** kernel) {
  *kernel = &anything;
  return 0;
}

int cuKernelSetAttribute() { return 0; }
int cuLibraryUnload() { return 0; }
}
