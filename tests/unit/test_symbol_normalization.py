import pytest

from sassdiff.normalizer.stable_names import normalize_symbol


@pytest.mark.parametrize(
    ("symbol", "expected_name"),
    [
        ("_ZN32_GLOBAL__N__c2de202b_4_a_cu_gain5checkEPKi", "_ZN12_GLOBAL__N_15checkEPKi"),
        ("_ZN2v142_GLOBAL__N__c2de202b_4_a_cu_1a2b3c4d_123455checkEv", "_ZN2v112_GLOBAL__N_15checkEv"),
        ("__nv_static_21__c2de202b_4_a_cu_gain_st", "st"),
        ("_ZN30_INTERNAL_c2de202b_4_a_cu_gain1fEv", "_ZN9_INTERNAL1fEv"),
    ],
)
def test_module_id_is_removed_from_symbol(symbol, expected_name):
    assert normalize_symbol(symbol) == (expected_name, "a_cu")
