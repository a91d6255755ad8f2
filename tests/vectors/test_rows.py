"""Products of rows."""

import pytest
import torch

from lightning_app.vectors.rows import dot_products


@pytest.mark.parametrize("shape", [(3, 70), (900, 70), (9, 100, 70)])
def test_dot_products_equal_a_matrix_product_at_any_size(shape):
    generator = torch.Generator().manual_seed(0)
    queries, keys = (torch.randn(it, generator=generator)[..., :64] for it in (shape, (2000, 70)))
    expected = (queries.double() @ keys.double().T).float()
    torch.testing.assert_close(dot_products(queries, keys), expected, atol=1e-4, rtol=0)
