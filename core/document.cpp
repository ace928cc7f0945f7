#include "core/document.hpp"

namespace troupe {

BatchShape GivenBatches::shape_of(int64_t turn) const {
  BatchShape shape;
  for (const Document& document : turns[turn]) {
    const int64_t length = std::ssize(document.ids);
    const bool shares = shares_prompts && document.repeats_prompt && shape.documents > 0;
    ++shape.documents;
    shape.tokens += length - (shares ? document.prompt : 0);
    shape.targets += document.targets.size();
    shape.longest = std::max(shape.longest, document.first_position + length);
    if (shares_prompts) shape.unshared += length;
  }
  if (samples) shape.decoded = shape.targets;
  return shape;
}

BatchShape GivenBatches::totals() const {
  BatchShape sum;
  for (int64_t turn = 0; turn < std::ssize(turns); ++turn) {
    const BatchShape shape = shape_of(turn);
    sum = {sum.tokens + shape.tokens_in_documents(), sum.documents + shape.documents,
           sum.targets + shape.targets, std::max(sum.longest, shape.longest)};
  }
  return sum;
}

int64_t GivenBatches::documents_before(int64_t turn) const {
  int64_t count = 0;
  for (int64_t earlier = 0; earlier < turn; ++earlier) count += std::ssize(turns[earlier]);
  return count;
}

}  // namespace troupe
