#include "graph/expression.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/error.h"

namespace flotilla::graph {

using backend::Code;

struct Expression::Term {
  Code code = Code::kConstant;
  size_t operand = 0;
  float constant = 0;
  std::vector<Expression> parts;  // None, or two. A function of one has it twice.
  bool is_fixed = true;           // It is the same in every period.
};

namespace {

using Term = Expression::Term;

// Every part comes before what is made of it. It does not look into those that are `seen`.
void list_parts(const Expression& whole, std::set<const Term*>& seen,
                std::vector<Expression>& listed) {
  if (!seen.insert(&whole.term()).second) return;
  for (const Expression& part : whole.term().parts) list_parts(part, seen, listed);
  listed.push_back(whole);
}

// Where it can, a rule reads the result and not the argument, which need then not be kept.
std::array<std::optional<Expression>, 2> gradients_of_parts(const Expression& y,
                                                            const Expression& g) {
  const Expression& a = y.term().parts[0];
  const Expression& b = y.term().parts[1];
  switch (y.term().code) {
    case Code::kAdd:
      return {g, g};
    case Code::kSubtract:
      return {g, 0 - g};
    case Code::kMultiply:
      return {g * b, g * a};
    case Code::kDivide:
      return {g / b, 0 - g * y / b};
    case Code::kGate:
      return {std::nullopt, gate(a, g)};
    case Code::kRelu:
      return {gate(y, g)};
    case Code::kSigmoid:
      return {g * y * (1 - y)};
    case Code::kTanh:
      return {g * (1 - y * y)};
    case Code::kExp:
      return {g * y};
    case Code::kLog:
      return {g / a};
    default:
      return {g / (y + y)};
  }
}

// Gives equal terms one instruction.
class Compiler {
 public:
  explicit Compiler(const std::optional<Known>& known) : known_(known) {}

  // It writes only the fixed parts unless `is_all`.
  size_t write(const Term& term, bool is_all) {
    if (const auto found = numbers_.find(&term); found != numbers_.end()) return found->second;
    const bool is_known = known_ && &term == &known_->value.term();
    if (!is_all && !term.is_fixed) {
      if (is_known || !visited_.insert(&term).second) return 0;
      for (const Expression& part : term.parts) write(part.term(), false);
      return 0;
    }
    if (is_known && !term.is_fixed)
      return numbers_[&term] = add(Code::kMatrix, 0, 0, known_->matrix, 0);
    const size_t a = term.parts.empty() ? 0 : write(term.parts[0].term(), true);
    const size_t b = term.parts.empty() ? 0 : write(term.parts[1].term(), true);
    return numbers_[&term] = add(term.code, a, b, term.operand, term.constant);
  }

  size_t add(Code code, size_t a, size_t b, size_t operand, float constant) {
    const auto [found, is_new] = instructions_.emplace(
        std::tuple(code, a, b, operand, std::bit_cast<uint32_t>(constant)), formula.code.size());
    if (!is_new) return found->second;
    formula.code.push_back({code, static_cast<uint8_t>(a), static_cast<uint8_t>(b),
                            static_cast<uint8_t>(operand), constant});
    formula.draws |= code == Code::kNoise;
    formula.sums |= code == Code::kSum;
    fits &= operand < backend::kMostOperands && formula.code.size() <= backend::kMostInstructions;
    return found->second;
  }

  backend::Formula formula;
  bool fits = true;

 private:
  const std::optional<Known>& known_;
  std::set<const Term*> visited_;
  std::map<const Term*, size_t> numbers_;
  std::map<std::tuple<Code, size_t, size_t, size_t, uint32_t>, size_t> instructions_;
};

}  // namespace

Expression::Expression(Term term) : term_(std::make_shared<Term>(std::move(term))) {}
Expression::Expression(float constant) : Expression(Term{.constant = constant}) {}

Expression Expression::matrix(size_t number) {
  return Expression(Term{.code = Code::kMatrix, .operand = number, .is_fixed = false});
}

Expression Expression::vector(size_t number) {
  return Expression(Term{Code::kVector, number});
}

Expression Expression::scalar() {
  return Expression(Term{Code::kScalar});
}

// A float holds 24 bits of the salt.
Expression Expression::noise(uint32_t salt) {
  return Expression(
      Term{.code = Code::kNoise, .constant = static_cast<float>(salt >> 8), .is_fixed = false});
}

Expression Expression::apply(Code code, const Expression& a, const Expression& b) {
  return Expression(
      Term{.code = code, .parts = {a, b}, .is_fixed = a.term().is_fixed && b.term().is_fixed});
}

Expression operator+(const Expression& a, const Expression& b) {
  if (b.term().code == Code::kConstant && b.term().constant == 0) return a;
  return Expression::apply(Code::kAdd, a, b);
}

Expression operator-(const Expression& a, const Expression& b) {
  return Expression::apply(Code::kSubtract, a, b);
}

Expression operator*(const Expression& a, const Expression& b) {
  return Expression::apply(Code::kMultiply, a, b);
}

Expression operator/(const Expression& a, const Expression& b) {
  return Expression::apply(Code::kDivide, a, b);
}

Expression gate(const Expression& test, const Expression& value) {
  return Expression::apply(Code::kGate, test, value);
}

Expression relu(const Expression& x) {
  return Expression::apply(Code::kRelu, x, x);
}

Expression sigmoid(const Expression& x) {
  return Expression::apply(Code::kSigmoid, x, x);
}

Expression tanh(const Expression& x) {
  return Expression::apply(Code::kTanh, x, x);
}

Expression exp(const Expression& x) {
  return Expression::apply(Code::kExp, x, x);
}

Expression log(const Expression& x) {
  return Expression::apply(Code::kLog, x, x);
}

Expression sqrt(const Expression& x) {
  return Expression::apply(Code::kSqrt, x, x);
}

std::vector<Expression> gradients(const Expression& y, const Expression& dy,
                                  std::span<const Expression> variables) {
  std::set<const Term*> seen;
  for (const Expression& variable : variables) seen.insert(&variable.term());
  std::vector<Expression> listed;
  list_parts(y, seen, listed);
  std::map<const Term*, Expression> sums{{&y.term(), dy}};
  for (size_t number = listed.size(); number-- > 0;) {
    const Term& whole = listed[number].term();
    if (whole.parts.empty() || !sums.contains(&whole)) continue;
    const auto parts = gradients_of_parts(listed[number], sums.at(&whole));
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::optional<Expression>& part = parts[i];
      if (!part) continue;
      const auto [sum, is_first] = sums.emplace(&whole.parts[i].term(), *part);
      if (!is_first) sum->second = sum->second + *part;
    }
  }
  std::vector<Expression> found;
  for (const Expression& each : variables)
    found.push_back(sums.contains(&each.term()) ? sums.at(&each.term()) : 0);
  return found;
}

std::optional<backend::Formula> try_compile(const std::vector<Result>& results,
                                            const std::optional<Known>& known) {
  Compiler compiler(known);
  for (const Result& result : results) compiler.write(result.value.term(), false);
  compiler.formula.fixed = compiler.formula.code.size();
  for (const Result& result : results) compiler.write(result.value.term(), true);
  for (size_t target = 0; target < results.size(); ++target) {
    const size_t value = compiler.write(results[target].value.term(), true);
    compiler.add(results[target].is_summed ? Code::kSum : Code::kStore, value, value, target, 0);
  }
  return compiler.fits ? std::optional(std::move(compiler.formula)) : std::nullopt;
}

backend::Formula compile(const std::vector<Result>& results) {
  std::optional<backend::Formula> formula = try_compile(results);
  invariant(formula.has_value());
  return std::move(formula).value_or(backend::Formula());
}

uint32_t matrices_read(const backend::Formula& formula) {
  uint32_t bits = 0;
  for (const backend::Instruction each : formula.code)
    bits |= each.code == Code::kMatrix ? 1U << each.operand : 0;
  return bits;
}

}  // namespace flotilla::graph
