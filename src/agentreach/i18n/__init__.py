"""Messages by key, in English and Chinese, from the gettext catalogues beside this file.

`phrase` gives English text that remembers its key and values. So the model and the JSON API take it as
any other text, and an interface for people has a `Language` retell it.
"""

from agentreach.i18n.language import ENGLISH, Language, language_for, language_of_locale, parts, value_in
from agentreach.i18n.phrases import Phrase, Wording, joined, phrase, retold_as, translated

__all__ = [
    "ENGLISH",
    "Language",
    "Phrase",
    "Wording",
    "joined",
    "language_for",
    "language_of_locale",
    "parts",
    "phrase",
    "retold_as",
    "translated",
    "value_in",
]
