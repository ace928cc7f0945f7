// The choices of kernels/random_bits.hpp, one in each lane.
#if defined(TROUPE_DROPOUT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_DROPOUT_INL
#undef TROUPE_DROPOUT_INL
#else
#define TROUPE_DROPOUT_INL
#endif

#include "kernels/cpu/vectors-inl.hpp"
#include "kernels/random_bits.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// The states of rows of random bits.
using States = hn::Vec<Words>;

// As RandomBits::from.
HWY_INLINE States advanced(States states, int64_t coordinates) {
  return hn::Add(states, hn::Set(Words(), kernel::RandomBits{}.from(coordinates).state));
}

// Lane i is the row from its coordinate i on.
HWY_INLINE States along(kernel::RandomBits row) {
  return hn::Add(hn::Set(Words(), row.state),
                 hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), kernel::RandomBits::step)));
}

// Each lane's coordinate 0.
HWY_INLINE hn::Vec<Words> random_words(States states) {
  using kernel::RandomBits;
  auto words = hn::Xor(states, hn::ShiftRight<16>(states));
  words = hn::Mul(words, hn::Set(Words(), RandomBits::first_factor));
  words = hn::Xor(words, hn::ShiftRight<13>(words));
  words = hn::Mul(words, hn::Set(Words(), RandomBits::second_factor));
  return hn::Xor(words, hn::ShiftRight<16>(words));
}

// The lanes whose coordinate 0 is dropped.
HWY_INLINE hn::Mask<Floats> dropped(States states, kernel::Dropout dropout) {
  return hn::RebindMask(Floats(), hn::Lt(random_words(states), hn::Set(Words(), dropout.threshold)));
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
