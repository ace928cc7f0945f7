// Judges a small model's gradients by central differences of its loss.
#pragma once

#include <set>
#include <string>

#include "model/plan/graph.hpp"

namespace troupe::test::gradient_check {

constexpr BatchShape one_row{7, 1, 6, 7};  // Its ids and labels are below 11.

// On one to three tensor ranks, with gradient checkpointing and MLP tiles and without. Only the `unused`
// tensors leave the loss alone, and the `constant` ones get no gradient.
void expect_right_gradients(const Model& model, const std::set<std::string>& unused = {},
                            const std::set<std::string>& constant = {});

}  // namespace troupe::test::gradient_check
