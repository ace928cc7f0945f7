// Checks a client's values, and turns them into work. Each function throws InputError.
#pragma once

#include "actors/steps/front/protocol.hpp"

namespace troupe::steps::front {

void check_base_model(const std::string& name, const BaseFacts& base);
void check_shape(const LoraShape& shape, const BaseFacts& base);
void check_update(const AdamStep& step);
void check_save(const request::Save& save, const Limits& limits);

work::Score checked_pass(request::Pass pass, const BaseFacts& base, const Limits& limits);

// It chooses a seed if the prompt has none.
message::Draw checked_prompt(int64_t number, request::Prompt prompt, const BaseFacts& base,
                             const Limits& limits);

}  // namespace troupe::steps::front
