// Looks into values as Jinja's sandbox does. What is missing is undefined; looking into that is an error.
#pragma once

#include "io/chat/jinja/value.hpp"

namespace troupe::jinja {

// owner.name, which tries methods before keys. `name` outlives the result.
Value attribute_of(const Value& owner, std::string_view name, Budget& budget);

// owner[key], which tries keys before methods.
Value item_of(const Value& owner, const Value& key, Budget& budget);

// owner[start:stop:step], where a part that is left out is none.
Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step, Budget& budget);

}  // namespace troupe::jinja
