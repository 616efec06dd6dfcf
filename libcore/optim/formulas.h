// The update formulas, written once for any back end.
//
// V is a float or a SIMD vector of them, and `C` is the cell at which they stand. `c(x)` makes a V
// of a float, `c.get(k)` and `c.set(k, v)` reach plane k of the state, and `c.above(a, b, v)` is v
// where a > b and 0 elsewhere. A formula sets each of its planes, and returns the new weight.
//
// There is no include guard and no namespace: a back end includes this file inside its own
// namespace, once for each instruction set that it builds, after optim/update.h.

template <class C, class V>
FLOTILLA_PORTABLE V sign_of(const C& c, V x) {
  return c.above(x, c(0), c(1)) - c.above(c(0), x, c(1));
}

// The mean gradient, clipped and then regularised.
template <class C, class V>
FLOTILLA_PORTABLE V prepared(const C& c, const optim::Update& u, float factor, V sum, V w) {
  const V g = sum * c(factor);
  if (!u.adjusts) return g;
  return c.min(c.max(g, c(-u.clip_value)), c(u.clip_value)) + c(u.l2) * w + c(u.l1) * sign_of(c, w);
}

// Adam's two moments, once they have taken the gradient in.
template <class C, class V>
FLOTILLA_PORTABLE V next_mean(const C& c, const optim::Update& u, V g) {
  return c(u.decay1) * c.get(0) + c(u.gain1) * g;
}

template <class C, class V>
FLOTILLA_PORTABLE V next_squares(const C& c, const optim::Update& u, V squares, V g) {
  return c(u.decay2) * squares + c(u.gain2) * g * g;
}

template <class C, class V>
FLOTILLA_PORTABLE V lamb_direction(const C& c, const optim::Update& u, V mean, V squares, V w) {
  return mean * c(u.mean_correction) / (c.sqrt(squares) * c(u.root_correction) + c(u.epsilon)) +
         c(u.weight_decay) * w;
}

struct StillFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V /*g*/,
                                  V w) {
    for (uint32_t plane = 0; plane < u.rule_planes; ++plane) c.set(plane, c.get(plane));
    return w;
  }
};

// Row-wise Adagrad too, whose one number of state gives the trust.
struct SgdFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float trust, V g, V w) {
    return w - c(u.rate * trust) * g;
  }
};

struct MomentumFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V velocity = c(u.decay1) * c.get(0) + g;
    c.set(0, velocity);
    return w - c(u.rate) * (u.nesterov ? g + c(u.decay1) * velocity : velocity);
  }
};

// Decayed Adagrad too.
struct AdagradFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V squares = next_squares(c, u, c.get(0), g);
    c.set(0, squares);
    return w - c(u.rate) * g / (c.sqrt(squares) + c(u.epsilon));
  }
};

// AdamW too.
struct AdamFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V mean = next_mean(c, u, g);
    const V squares = next_squares(c, u, c.get(1), g);
    c.set(0, mean);
    c.set(1, squares);
    return w * c(u.kept) -
           c(u.rate) * mean / (c.sqrt(squares) * c(u.root_correction) + c(u.epsilon));
  }
};

struct AdamaxFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V mean = next_mean(c, u, g);
    const V largest = c.max(c(u.decay2) * c.get(1) + c(u.epsilon), c.abs(g));
    c.set(0, mean);
    c.set(1, largest);
    return w - c(u.rate) * mean / largest;
  }
};

struct AdadeltaFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V squares = next_squares(c, u, c.get(0), g);
    const V delta = g * c.sqrt((c.get(1) + c(u.epsilon)) / (squares + c(u.epsilon)));
    c.set(0, squares);
    c.set(1, next_squares(c, u, c.get(1), delta));
    return w - c(u.rate) * delta;
  }
};

// The velocity has a plane only if there is momentum, and the mean, which is last, if centered.
struct RmsPropFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    V variance = next_squares(c, u, c.get(0), g);
    c.set(0, variance);
    if (u.centered) {
      const V mean = c(u.decay2) * c.get(u.rule_planes - 1) + c(u.gain2) * g;
      c.set(u.rule_planes - 1, mean);
      variance = c.max(variance - mean * mean, c(0));
    }
    V velocity = c(u.rate) * g / c.sqrt(variance + c(u.epsilon));
    if (u.decay1 > 0) {
      velocity = c(u.decay1) * c.get(1) + velocity;
      c.set(1, velocity);
    }
    return w - velocity;
  }
};

// Its second plane is z times the rate. With z itself, a change of the rate would scale every
// weight.
struct FtrlFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V root(const C& c, const optim::Update& u, V squares) {
    if (u.power == 0.5F) return c.sqrt(squares);
    return u.power == 0 ? c(1) : c.above(squares, c(0), c.pow(squares, u.power));
  }

  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float /*trust*/, V g, V w) {
    const V squares = c.get(0) + g * g;
    const V size = root(c, u, squares);
    const V z = c.get(1) + c(u.rate) * g - w * (size - root(c, u, c.get(0)));
    c.set(0, squares);
    c.set(1, z);
    return c.above(c.abs(z), c(u.ftrl_l1),
                   (c(u.ftrl_l1) * sign_of(c, z) - z) / (size + c(2 * u.ftrl_l2)));
  }
};

struct LarsFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float trust, V g, V w) {
    const V velocity = c(u.decay1) * c.get(0) + c(u.rate * trust) * (g + c(u.weight_decay) * w);
    c.set(0, velocity);
    return w - velocity;
  }
};

struct LambFormula {
  template <class C, class V>
  FLOTILLA_PORTABLE static V step(const C& c, const optim::Update& u, float trust, V g, V w) {
    const V mean = next_mean(c, u, g);
    const V squares = next_squares(c, u, c.get(1), g);
    c.set(0, mean);
    c.set(1, squares);
    return w - c(u.rate * trust) * lamb_direction(c, u, mean, squares, w);
  }
};

// Calls `visit` with the formula.
template <class Visit>
FLOTILLA_PORTABLE void with_formula(optim::Formula formula, const Visit& visit) {
  switch (formula) {
    case optim::Formula::kStill:
      return visit(StillFormula());
    case optim::Formula::kSgd:
      return visit(SgdFormula());
    case optim::Formula::kMomentum:
      return visit(MomentumFormula());
    case optim::Formula::kAdagrad:
      return visit(AdagradFormula());
    case optim::Formula::kAdam:
      return visit(AdamFormula());
    case optim::Formula::kAdamax:
      return visit(AdamaxFormula());
    case optim::Formula::kAdadelta:
      return visit(AdadeltaFormula());
    case optim::Formula::kRmsProp:
      return visit(RmsPropFormula());
    case optim::Formula::kFtrl:
      return visit(FtrlFormula());
    case optim::Formula::kLars:
      return visit(LarsFormula());
    case optim::Formula::kLamb:
      return visit(LambFormula());
  }
}

// Adds a weight's change to the sums that optim/averaging.h describes.
template <class C, class V>
FLOTILLA_PORTABLE void record_change(const C& c, const optim::Update& u, V change) {
  const uint32_t first = u.rule_planes;
  const V age = c.abs(c.get(first + 2) - c(u.window));
  const V last_age = c.abs(c.get(first + 2) - c(u.last_window));
  const V both = c.above(c(0.5F), age, c.get(first + 1)) + c.above(c(0.5F), last_age, c.get(first));
  c.set(first, c.above(c(0.5F), age, c.get(first)) + c(u.lag) * change);
  c.set(first + 1, both + c(u.last_lag) * change);
  c.set(first + 2, c(u.window));
}

// The whole update of a weight, from its gradient summed over the examples.
template <class Formula, class C, class V>
FLOTILLA_PORTABLE V updated(const C& c, const optim::Update& u, optim::Factors factors, V sum,
                            V w) {
  const V next = Formula::step(c, u, factors.trust, prepared(c, u, factors.gradient, sum, w), w);
  // A copy, or that call would keep the cell out of the registers for every job.
  if (u.averages) record_change(C(c), u, next - w);
  return next;
}

// The value whose norm a stage needs. It sets nothing.
template <class C, class V>
FLOTILLA_PORTABLE V measured(const C& c, const optim::Update& u, optim::Stage stage, float factor,
                             V sum, V w) {
  if (stage == optim::Stage::kGradient) return sum * c(factor);
  const V g = prepared(c, u, factor, sum, w);
  if (u.formula != optim::Formula::kLamb) return g;
  return lamb_direction(c, u, next_mean(c, u, g), next_squares(c, u, c.get(1), g), w);
}

// The factors of a table's row, from its own norms. `row.squares(u, stage, factor)` measures it.
// Row-wise Adagrad's sum, which follows the row's planes, takes the gradient in here.
template <class Row>
FLOTILLA_PORTABLE optim::Factors row_factors(const Row& row, const optim::Update& u) {
  optim::Factors factors = u.factors;
  if (u.row_clip > 0) {
    const optim::Squares raw = row.squares(u, optim::Stage::kGradient, factors.gradient);
    factors.gradient *= optim::clip_factor(u.row_clip, sqrtf(raw.measured));
  }
  if (!u.row_wise && u.formula != optim::Formula::kLars && u.formula != optim::Formula::kLamb)
    return factors;
  const optim::Squares sums = row.squares(u, optim::Stage::kTrust, factors.gradient);
  if (u.row_wise) {
    float& mean_squares = row.planes.state[u.planes() * row.planes.stride];
    mean_squares += sums.measured / static_cast<float>(row.size);
    factors.trust = 1 / (sqrtf(mean_squares) + u.epsilon);
  } else {
    factors.trust = optim::trust_of(u, sqrtf(sums.weights), sqrtf(sums.measured));
  }
  return factors;
}
