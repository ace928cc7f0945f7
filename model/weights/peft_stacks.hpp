// What adapter_config.json says about ranks and scales, and about which stacks of experts an adapter has.
#pragma once

#include "model/weights/lora_targets.hpp"
#include "model/weights/peft.hpp"

namespace troupe {

double scale_of(double alpha, int64_t rank, bool stabilised);

// An integer if it is one, as PEFT writes it.
Json plain_number(double value);

// Writes into the config that gate and up together have twice the rank of either, and this alpha.
void double_gate_up(PeftAdapter& peft, double alpha);

// Gives each stack the rank and the scale that the config has for it. Throws InputError if rank_pattern or
// alpha_pattern names another adapted module.
void size_stacks(PeftAdapter& peft);

// Rewrites the config of an adapter of transformers 4 for these stacks, as stacks_of_single_experts gives
// them. Gate and up keep the scale that they were trained with.
void take_single_experts(PeftAdapter& peft, const std::set<std::string>& stacks);

// If `wrapper` is that of a block's experts, adds their adapted stacks and returns true. A wrapper's name
// does not say which those are, so they must be in target_parameters or in `single`.
bool take_stacks(PeftAdapter& peft, const ModelModules& modules, const std::string& wrapper,
                 const std::set<std::string>& single);

}  // namespace troupe
