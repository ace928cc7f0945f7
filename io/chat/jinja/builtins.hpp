// What a template can call by name: filters, tests, methods and global functions. Others are refused by name.
#pragma once

#include <deque>

#include "io/chat/jinja/call.hpp"

namespace troupe::jinja {

Value apply_filter(const Value& input, Call& call);

// The filters that work on the items of a sequence or dict. Returns nothing for another name.
std::optional<Value> apply_sequence_filter(const Value& input, Call& call);

bool apply_test(const Value& input, Call& call);

// The method's name in lasting storage, or nothing. It finds all that Python has, supported or not, since a
// method hides a key of the same name.
std::string_view find_method(const Value& owner, std::string_view name);

// Whether this is a method such as `append`, which the sandbox of transformers withholds.
bool changes_its_owner(const Value& owner, std::string_view name);

Value call_method(const Value& self, Call& call);

bool is_function(std::string_view name);
Value call_function(Call& call, std::deque<Namespace>& namespaces);

// Thrown by raise_exception.
class Raised : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace troupe::jinja
