// The references of the kernels that take packed weights. They round each weight to `dtype`.
#pragma once

#include "kernels/experts.hpp"

namespace troupe::test::reference {

void run(const kernel::PackedMatmul& call, DType dtype);
void run(const kernel::GroupedMatmul& call, DType dtype);

}  // namespace troupe::test::reference
