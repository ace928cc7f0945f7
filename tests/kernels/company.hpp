// The judgement on batch-invariant kernels: a document gets the same bits alone as among others.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {

// The documents of a batch, of which one is watched. Each draws its own rows, whatever the others are.
class Company {
 public:
  struct Document {
    int64_t length = 0;
    uint32_t seed = 0;
    bool is_spoilt = false;  // Its rows have NaNs and infinities.
  };

  // The watched document has `length` tokens. Some come before it, and it has spoilt neighbours at every
  // other seed. Others may be empty.
  Company(uint32_t seed, int64_t length, int64_t longest_other) {
    std::mt19937 random(seed);
    watched_ = 1 + random() % 3;
    for (size_t index = 0, count = watched_ + 2 + random() % 2; index < count; ++index) {
      const bool is_near = index + 1 == watched_ || index == watched_ + 1;
      const auto other =
          static_cast<int64_t>(1 + random() % longest_other) * (is_near || random() % 2 == 0 ? 1 : 0);
      documents_.push_back({other, static_cast<uint32_t>(random()), is_near && seed % 2 == 0});
    }
    documents_[watched_].length = length;
  }

  Company alone() const {
    Company one = *this;
    one.documents_ = {documents_[watched_]};
    one.watched_ = 0;
    return one;
  }

  std::vector<int64_t> lengths() const {
    std::vector<int64_t> all(documents_.size());
    std::ranges::transform(documents_, all.begin(), &Document::length);
    return all;
  }
  int64_t tokens() const { return run_of(lengths(), std::ssize(documents_) - 1).end; }
  int64_t longest() const { return std::ranges::max(lengths()); }
  int64_t watched_index() const { return static_cast<int64_t>(watched_); }
  Range watched() const { return run_of(lengths(), watched_index()); }

  View offsets(Workbench& bench) const {
    Values starts{0};
    for (const Document& document : documents_)
      starts.push_back(starts.back() + static_cast<double>(document.length));
    return bench.indices(starts);
  }

  // A row for each token, in [-1, 1]. As the workbench draws no values for it, its later weights stay the
  // same.
  View rows(Workbench& bench, int64_t cols) {
    return bench.matrix(
        tokens(), cols, values(cols, [](const Document& document, uint32_t bits) {
          const double value = static_cast<float>(bits * 0x1p-31 - 1);
          return !document.is_spoilt || bits % 4 > 1 ? value : bits % 4 == 0 ? not_a_number : infinity;
        }));
  }

  View indices(Workbench& bench, uint32_t limit) {
    return bench.indices(values(1, [=](const Document&, uint32_t bits) { return bits % limit; }));
  }

  // Only the watched document's rows.
  Views of_watched(Views views) const {
    for (View& view : views) view = view.row_range(watched());
    return views;
  }

 private:
  Values values(int64_t cols, const std::function<double(const Document&, uint32_t)>& value_of) {
    Values all;
    ++operands_;
    for (const Document& document : documents_) {
      std::mt19937 random(document.seed + operands_);
      for (int64_t index = 0; index < document.length * cols; ++index)
        all.push_back(value_of(document, random()));
    }
    return all;
  }

  std::vector<Document> documents_;
  size_t watched_ = 0;
  uint32_t operands_ = 0;
};

// Launches kernels on a batch, and returns the watched document's results.
using CompanyCase = std::function<Views(Workbench&, Company&)>;

inline std::vector<uint64_t> result_bits(const Backend& backend, const CompanyCase& run, Company company,
                                         DType dtype) {
  Workbench bench(&backend, 1, dtype);
  std::vector<uint64_t> bits;
  for (const View& result : run(bench, company))
    for (const double value : bench.read(result)) bits.push_back(std::bit_cast<uint64_t>(value));
  return bits;
}

// The document runs alone on the first back end of each family, and in company on the last.
inline testing::AssertionResult ignores_company(const CompanyCase& run, const Company& company, DType dtype) {
  const BatchInvariant mode;
  testing::AssertionResult verdict = testing::AssertionSuccess();
  for_each_family([&](std::span<const Backend> family) {
    const std::vector<uint64_t> alone = result_bits(family.front(), run, company.alone(), dtype);
    const auto is_finite = [](uint64_t bits) { return std::isfinite(std::bit_cast<double>(bits)); };
    if (alone.empty() || !std::ranges::all_of(alone, is_finite)) {
      verdict = testing::AssertionFailure() << "no finite results on " << family.front().name;
    } else if (alone != result_bits(family.back(), run, company, dtype)) {
      verdict = testing::AssertionFailure()
                << "other bits in company on " << family.back().name << " in " << name_of(dtype)
                << ", with lengths " << testing::PrintToString(company.lengths());
    }
  });
  return verdict;
}

// output = input · W in each way that a layer has: plain, scaled, with a bias, and added to other rows.
inline CompanyCase linear_layer(int64_t n, int64_t k, bool transposed, bool as_a_job = false) {
  return [=](Workbench& bench, Company& company) {
    if (as_a_job) bench.act_as_a_job();
    const View input = company.rows(bench, k);
    const View weight = transposed ? bench.random(n, k) : bench.random(k, n);
    const Views results{bench.output(input.rows, n, DType::f32), bench.output(input.rows, n),
                        company.rows(bench, n)};
    bench.launch(kernel::Matmul{input, false, weight, transposed, results[0], {}, false, 0.3F});
    bench.launch(kernel::Matmul{input, false, weight, transposed, results[1], bench.random(1, n)});
    bench.launch(kernel::Matmul{input, false, weight, transposed, results[2], {}, true});
    return company.of_watched(results);
  };
}

inline CompanyCase packed_layer(int64_t n, int64_t k, bool transposed) {
  return [=](Workbench& bench, Company& company) {
    const kernel::PackedFormat format{kernel::Codes::nf4, false, static_cast<int32_t>(transposed ? k : n), 8};
    const View input = company.rows(bench, k);
    const View weights = bench.packed(format, transposed ? n : k);
    const Views results{bench.output(input.rows, n), company.rows(bench, n)};
    bench.launch(kernel::PackedMatmul{input, format, weights, transposed, results[0], bench.random(1, n)});
    bench.launch(kernel::PackedMatmul{input, format, weights, transposed, results[1], {}, true});
    return company.of_watched(results);
  };
}

// The gradients of an adapter's two matrices, over the watched document's rows.
inline CompanyCase adapter_gradients(int64_t width, int64_t rank, bool as_a_job = false) {
  return [=](Workbench& bench, Company& company) {
    if (as_a_job) bench.act_as_a_job();
    const Views own = company.of_watched({company.rows(bench, width), company.rows(bench, rank)});
    Views results{bench.random(width, rank, 1, DType::f32), bench.random(rank, width, 1, DType::f32)};
    bench.launch(kernel::Matmul{own[0], true, own[1], false, results[0], {}, true});
    bench.launch(kernel::Matmul{own[1], true, own[0], false, results[1], {}, true});
    return results;
  };
}

}  // namespace troupe::test
