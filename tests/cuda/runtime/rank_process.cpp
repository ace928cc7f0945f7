// One rank as a process, on the stand-in: cuda_rank_process FOLDER RANK SIZE. It prints the sum of rank + 1
// over all ranks, which meet through files in the folder.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "comm/nccl/nccl_group.hpp"

namespace troupe::test {
namespace {

// There is one group, so there is one key.
class KeyFile final : public Rendezvous {
 public:
  explicit KeyFile(const std::filesystem::path& folder) : path_(folder / "key") {}

  void put(const std::string& /*key*/, const std::string& value) override {
    std::ofstream(path_ + ".new", std::ios::binary) << value;
    std::filesystem::rename(path_ + ".new", path_);
  }

  std::string get(const std::string& /*key*/) override {
    while (!std::filesystem::exists(path_)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::string path_;
};

float sum_over_ranks(KeyFile& keys, int rank, int size) {
  cuda::CudaDevice device(rank);
  cuda::NcclGroups groups(device, Environment::of_process());
  GroupSpec spec{"world", std::vector<int64_t>(size), rank};
  std::iota(spec.members.begin(), spec.members.end(), 0);
  const auto group = groups.connect(spec, keys, {std::chrono::minutes(1), std::chrono::minutes(1)});
  const Buffer host = device.allocate(Memory::host, DType::f32, 1, "a test");
  const Buffer memory = device.allocate(Memory::device, DType::f32, 1, "a test");
  const auto stream = device.make_stream("world group");
  float& value = *host.view().as<float>();
  value = static_cast<float>(rank + 1);
  stream->copy(host.view(), memory.view());
  group->enqueue(*stream, Collective::all_reduce(memory.view()));
  stream->copy(memory.view(), host.view());
  stream->synchronize();
  return value;
}

}  // namespace
}  // namespace troupe::test

int main(int count, char** arguments) try {
  if (count != 4) return 2;
  troupe::test::KeyFile keys(arguments[1]);
  fmt::print("{}", troupe::test::sum_over_ranks(keys, std::stoi(arguments[2]), std::stoi(arguments[3])));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
