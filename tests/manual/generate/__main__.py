from tests.manual.generate import GENERATORS, text_of
from tests.manual.pages import ROOT

for page in GENERATORS:
    page.write_text(text_of(page))
    print(page.relative_to(ROOT))
