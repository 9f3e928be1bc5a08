import gzip

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from taxostack_core.config import ColumnNames
from taxostack_core.errors import UserError
from taxostack_core.photos.decode import decode
from taxostack_core.readers import read_catalog, read_source
from tests.support import encoded, noise, write_photo

# Each has a mug with two photos, a cap, and a product without a category.
EXPORTS = {
    "old.csv": """Handle,Title,Body (HTML),Product Category,Variant Price,Image Src
mug,Mug,<p>Tall</p>,Home > Mugs,4.00,a.jpg
mug,,,,5.00,b.jpg
cap,Cap,,Wear > Caps,9.00,c.jpg
new,Thing,,Uncategorized,1.00,
""",
    "new.csv": """Title,URL handle,Description,Product category,Price,Product image URL
Mug,mug,Tall,Home > Mugs,4.00,a.jpg
,mug,,,,b.jpg
Cap,cap,,Wear > Caps,9.00,c.jpg
Thing,new,,,1.00,
""",
    "woo.csv": """ID,Type,SKU,Name,Categories,Images,Parent
4,variation,,Mug - large,,b.jpg,id:1
1,variable,mug,Mug,"Home, Home > Mugs",a.jpg,
2,simple,cap,Cap,"Sale, Wear > Caps, Wear",c.jpg,
3,simple,new,Thing,Uncategorized,,
""",
    "magento.csv": """sku,store_view_code,categories,name,base_image,additional_images
mug,,"Default Category/Home,Default Category/Home/Mugs",Mug,/a.jpg,"/a.jpg,/b.jpg"
mug,de,,Becher,,
cap,,Default Category/Wear/Caps,Cap,/c.jpg,
new,,Default Category,Thing,no_selection,
""",
    "feed.tsv": """id\ttitle\timage_link\tadditional_image_link\tgoogle_product_category
mug\tMug\ta.jpg\tb.jpg\tHome > Mugs
cap\tCap\tc.jpg\t\tWear > Caps
new\tThing\t\t\t
""",
    "feed.xml": """<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>
<item><g:id>mug</g:id><title>Mug</title><g:image_link>a.jpg</g:image_link>
<g:additional_image_link>b.jpg</g:additional_image_link>
<g:google_product_category>Home &gt; Mugs</g:google_product_category></item>
<item><g:id>cap</g:id><title><![CDATA[Cap]]></title><g:image_link>c.jpg</g:image_link>
<g:google_product_category>Wear &gt; Caps</g:google_product_category></item>
<item><g:id>new</g:id><title>Thing</title></item></channel></rss>
""",
}


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("abc"):
        write_photo(tmp_path / f"{name}.jpg", seed)
    return tmp_path


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_needs_no_options(folder, name, capsys):
    (folder / name).write_text(EXPORTS[name])
    catalog = read_source(folder / name, details=None).catalog
    paths = [catalog.taxonomy.paths[code][-2:] if code >= 0 else None for code in catalog.labels]
    assert paths == [("Home", "Mugs"), ("Wear", "Caps"), None]
    assert catalog.details.titles.tolist() == ["Mug", "Cap", "Thing"]
    assert np.diff(catalog.offsets).tolist() == [2, 1, 0]
    said = capsys.readouterr().err
    assert "3 products, 2 classes" in said and ("several categories" in said) == (name == "woo.csv")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,label\na,x\nb,y\n", {"image_path": "{id}.jpg"}),
        ("image,x,y\na.jpg,1,0\nb.jpg,0,1\n", {}),
        ("images,category\na.jpg,x\nb.jpg,y\n", {}),
    ],
)
def test_data_set_layouts(folder, content, columns):
    (path := folder / "m.csv.gz").write_bytes(gzip.compress(content.encode()))
    catalog = read_catalog(path, ColumnNames(**columns))
    assert catalog.taxonomy.names(catalog.labels).tolist() == ["x", "y"]
    assert catalog.photos.source_names == [str(folder / "a.jpg"), str(folder / "b.jpg")]


def test_semicolons_with_quotes_and_spreadsheet_errors(folder):
    rows = 'a;Mug;Mugs;#DIV/0!\nb;"Cap, ""red""";"Caps, hats";\uff14.5\nc;Sock;Socks;1\n"d";x;a;2\n'
    (folder / "m.csv").write_text("Handle;Title;Type;Variant Price\n" + rows)
    details = read_source(folder / "m.csv", details=None).catalog.details
    assert details.titles[1] == 'Cap, "red"'
    np.testing.assert_array_equal(details.numbers[:, 0], [np.nan, 4.5, 1, 2])


def test_an_item_with_two_one_hot_marks_is_refused(folder):
    rows = "a.jpg,1,1\n" + "".join(f"{n}.jpg,{n % 2},{1 - n % 2}\n" for n in range(20))
    (folder / "m.csv").write_text("image,x,y\n" + rows)
    with pytest.raises(UserError, match=r"row 2: .* x and y"):
        read_catalog(folder / "m.csv")


@pytest.mark.parametrize(
    ("line", "label"),
    [("7 - Home > Mugs", "7"), ("gid://shopify/TaxonomyCategory/hg-1   : Home > Mugs", "hg-1")],
)
def test_published_lists_give_the_tree(folder, line, label):
    (folder / "list.txt").write_text(f"# Version: 1\n{line}\n")
    (folder / "m.csv").write_text(f"image,label\na.jpg,{label}\nb.jpg,Home > Mugs\n")
    catalog = read_catalog(folder / "m.csv", tree=folder / "list.txt")
    assert catalog.taxonomy.paths == (("Home", "Mugs"),)


def test_a_photo_is_the_same_however_it_is_given(folder):
    image, path = noise(0), folder / "a.jpg"
    pixels, cells = np.asarray(image), [{"bytes": encoded(image), "path": "a.png"}]
    pd.DataFrame({"image": cells}).to_parquet(folder / "m.parquet")
    alone = [image, Image.open(path), pixels, pixels / 255, encoded(image), path, str(path)]
    others = [
        pixels[None],
        folder / "m.parquet",
        folder / "a*.jpg",
        pd.DataFrame({"image": [encoded(image)]}),
    ]
    for data in (*alone, *([one] for one in alone), *others):
        (catalog := read_catalog(data, labelled=False)).require_most_photos()
        assert len(catalog) == 1 and np.array_equal(decode(catalog.photos.read(0), 24), pixels)
