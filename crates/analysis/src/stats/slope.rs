//! One slope of a linear regression, with its standard error.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slope {
    pub value: f64,
    pub error: f64,
}

impl Slope {
    /// Of `y` on `x`, with a constant and `others` held fixed, by the Frisch–Waugh theorem. The error is that of
    /// `independent` points. `None` if those are too few, or if `x` hardly varies apart from the others.
    pub fn of(y: &[f64], x: &[f64], others: &[&[f64]], independent: f64) -> Option<Self> {
        let mut basis = vec![vec![1.0; y.len()]];
        for other in others {
            basis.extend(residuals(other, &basis));
        }
        let x = residuals(x, &basis)?;
        let (value, spread) = (dot(y, &x) / dot(&x, &x), dot(&x, &x));
        basis.push(x);
        let left = residuals(y, &basis).map_or(0.0, |left| dot(&left, &left));
        let freedom = Some(independent.min(y.len() as f64) - basis.len() as f64).filter(|&freedom| freedom >= 3.0)?;
        Some(Self { value, error: (left / freedom / spread).sqrt() })
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// What an orthogonal `basis` leaves of `values`. `None` if that is only rounding error.
fn residuals(values: &[f64], basis: &[Vec<f64>]) -> Option<Vec<f64>> {
    let mut left = values.to_vec();
    for direction in basis {
        let share = dot(&left, direction) / dot(direction, direction);
        left.iter_mut().zip(direction).for_each(|(value, own)| *value -= share * own);
    }
    (dot(&left, &left) > 1e-9 * dot(values, values)).then_some(left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_another_cause_explains_is_left_out() {
        let column = |value: fn(f64) -> f64| Vec::from_iter((0..60).map(|place| value(place.into())));
        let (other, x) = (column(|at| at), column(|at| at + at % 3.0));
        let y = column(|at| 7.0 + 5.0 * at + 2.0 * (at + at % 3.0) + at % 2.0);
        let slope = Slope::of(&y, &x, &[&other], 60.0).unwrap();
        assert!((slope.value - 2.0).abs() < 0.01 && (0.07..0.09).contains(&slope.error), "{slope:?}");
        assert_eq!([Slope::of(&y, &other, &[&other], 60.0), Slope::of(&y, &x, &[&other], 5.0)], [None; 2]);
    }
}
