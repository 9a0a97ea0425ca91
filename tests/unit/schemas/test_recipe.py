"""The systems that a recipe defines."""

from asc_pipeline.experiments.recipes.loading import load_recipe


def test_list_systems_for_zheng2018_covers_tables_two_to_five():
    system_names = [system.name for system in load_recipe("zheng2018").list_systems()]
    basic_names = [
        f"{branch}/{rule}" for branch in ("stft", "cqt", "mfcc") for rule in ("patch", "vote")
    ]
    basic_names += ["stft+cqt/svm", "stft+mfcc/svm", "mfcc+cqt/svm"]
    assert system_names[0] == "stft+cqt/svm-le"
    assert sorted(system_names) == sorted(basic_names + [f"{name}-le" for name in basic_names])


def test_list_systems_without_svm_starts_with_softmax_ensemble():
    headline = load_recipe("lei2019", ["training.models=3"]).list_systems()[0]
    assert (headline.name, len(headline.members)) == ("logmel/softmax", 3)
