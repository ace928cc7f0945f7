#include "model/plan/state_layout.hpp"

namespace troupe {
namespace {

// In the order in which they lie in memory.
template <class Layout>
auto parts_of_state(Layout& layout) {
  auto& [first, second] = layout.moments;
  return std::array{&layout.table, &layout.masters, &first.plain,  &first.codes,
                    &first.scales, &second.plain,   &second.codes, &second.scales};
}

int64_t aligned_bytes_of(const View& part) { return round_up(part.bytes(), buffer_alignment); }

}  // namespace

StateLayout::StateLayout(const Unit& unit, Range range) : kind(unit.kind), elements(range) {
  int64_t plain = kind.is_lean() ? 0 : range.size();
  int64_t codes = 0;
  int64_t scales = 0;
  for (kernel::Segment segment : unit.segments) {
    const Range own = segment.elements.within(range);
    if (own.empty()) continue;
    const int64_t skipped = own.begin - segment.elements.begin;
    int64_t& count = segment.block_bits == 0 ? plain : codes;
    segment.first_moment = count - skipped;
    count += own.size();
    if (segment.block_bits > 0) {
      segment.first_scale = scales - (skipped >> segment.block_bits);
      scales += own.size() >> segment.block_bits;
    }
    segments.push_back(segment);
  }
  table = table_for(segments);
  masters = View::vector(nullptr, DType::f32, kind.masters() * range.size());
  for (int64_t moment = 0; moment < kind.moments(); ++moment) {
    moments.at(moment) = {View::vector(nullptr, kind.state_type(), plain),
                          View::vector(nullptr, DType::u8, codes), View::vector(nullptr, DType::f32, scales)};
  }
}

int64_t StateLayout::bytes() const {
  int64_t sum = 0;
  for (const View* part : parts_of_state(*this)) sum += aligned_bytes_of(*part);
  return sum;
}

void StateLayout::place(View memory) {
  int64_t start = 0;
  for (View* part : parts_of_state(*this)) {
    part->data = memory.at(start);
    start += aligned_bytes_of(*part);
  }
}

// Both read the gradient. The working weights are read only if they are their own masters.
int64_t StateLayout::bytes_moved() const {
  const int64_t each = 2 * size_of(kind.state_type()) + (2 - kind.masters()) * size_of(kind.storage);
  return each * elements.size() + 2 * (bytes() - table.bytes());
}

View table_for(const std::vector<kernel::Segment>& segments) {
  const auto bytes = static_cast<int64_t>(segments.size() * sizeof(kernel::Segment));
  return View::vector(nullptr, DType::u8, round_up(bytes, buffer_alignment));
}

}  // namespace troupe
