#include "kernels/cpu/cpu_kernels.hpp"
