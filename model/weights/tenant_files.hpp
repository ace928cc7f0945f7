// A tenant's adapter between its block in host memory and a safetensors file. The file has whole f32 tensors
// under PEFT's names, so it opens in any layout. Each moment's name adds a suffix to its factor's.
#pragma once

#include "model/plan/adapter_memory.hpp"

namespace troupe {

std::vector<TensorInfo> tenant_tensors(const AdapterLayout& layout, bool with_moments);

// Throws InputError or RunError if the file cannot be read, or holds another adapter.
std::vector<std::byte> starting_block(const AdapterLayout& layout, DType dtype, const AdapterStart& start);

// Writes the factors among the `counted` elements into a file with tenant_tensors(). `read_block` gives a
// block's first bytes.
void write_block(const AdapterLayout& layout, DType dtype, const std::vector<Range>& counted,
                 const std::string& path,
                 const std::function<std::vector<std::byte>(int64_t bytes)>& read_block);

}  // namespace troupe
