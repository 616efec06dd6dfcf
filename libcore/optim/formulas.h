// The update formulas, written once for any back end.
//
// `M` supplies the arithmetic: `m(x)` makes a number of type V from a float, and `m.sqrt(v)` takes
// its root. V may be a float or a SIMD vector. There is no include guard and no namespace: a back
// end includes this file inside its own namespace, once for each instruction set that it builds,
// after base/portable.h and optim/optimizer.h.

struct SgdFormula {
  static constexpr int kStates = 0;
  template <class M, class V>
  FLOTILLA_PORTABLE static void apply(M m, const optim::Update& u, V g, V& w, V& /*unused*/,
                                      V& /*unused*/) {
    w = w - m(u.rate) * g;
  }
};

struct MomentumFormula {
  static constexpr int kStates = 1;
  template <class M, class V>
  FLOTILLA_PORTABLE static void apply(M m, const optim::Update& u, V g, V& w, V& velocity,
                                      V& /*unused*/) {
    velocity = m(u.decay1) * velocity + g;
    w = w - m(u.rate) * (u.nesterov ? g + m(u.decay1) * velocity : velocity);
  }
};

struct AdagradFormula {
  static constexpr int kStates = 1;
  template <class M, class V>
  FLOTILLA_PORTABLE static void apply(M m, const optim::Update& u, V g, V& w, V& squares,
                                      V& /*unused*/) {
    squares = squares + g * g;
    w = w - m(u.rate) * g / (m.sqrt(squares) + m(u.epsilon));
  }
};

struct AdamFormula {
  static constexpr int kStates = 2;
  template <class M, class V>
  FLOTILLA_PORTABLE static void apply(M m, const optim::Update& u, V g, V& w, V& mean,
                                      V& variance) {
    mean = m(u.decay1) * mean + m(u.gain1) * g;
    variance = m(u.decay2) * variance + m(u.gain2) * g * g;
    w = w - m(u.rate) * mean / (m.sqrt(variance) * m(u.root_correction) + m(u.epsilon));
  }
};

// Calls `visit` with the rule's formula.
template <class Visit>
FLOTILLA_PORTABLE void with_formula(optim::Rule rule, const Visit& visit) {
  switch (rule) {
    case optim::Rule::kSgd:
      return visit(SgdFormula());
    case optim::Rule::kMomentum:
      return visit(MomentumFormula());
    case optim::Rule::kAdagrad:
      return visit(AdagradFormula());
    case optim::Rule::kAdam:
      return visit(AdamFormula());
  }
}
