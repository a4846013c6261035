"""How numbers are written, in reports and in printed results alike."""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
