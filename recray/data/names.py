"""What columns are usually called. Names are without case, spaces or punctuation, and the first is the best."""

from recray.data.sheet import plain_name


def _each(names: str) -> list[str]:
    return names.split()


def _flags_of(facts: str) -> list[str]:
    return [lead + fact for fact in facts.split() for lead in ("is", "")]


def _ids_of(things: str) -> list[str]:
    endings = "id", "", "no", "number", "code", "key", "idx", "uuid", "ref", "sku"
    return [thing + ending for ending in endings for thing in things.split()]


USER = [
    *_ids_of("user reviewer customer household member visitor client account"),
    *_ids_of("cust buyer shopper subscriber reader listener viewer player person"),
    *_each("uid username userpseudoid customeremail useremail email customername users"),
]
ITEM = [
    *_each("parentasin asin"),
    *_ids_of("item movie product business video article book track song"),
    *_each("sku iid"),
    *_ids_of("film content game anime recipe course news"),
    *_each("stockcode isbn lineitemsku variantsku variantid prodid artistid appid listingid upc ean gtin barcode"),
    *_each("items itemids products skus"),
]
ITEM_BY_TITLE = _each("productname itemname lineitemname producttitle itemtitle")  # in a log with no item ids
TIME = [
    *_each("timestamp timems unixreviewtime datetime eventtime eventtimestamp time ts createdat date"),
    *[
        event + when
        for event in _each("event order orderpurchase invoice transaction purchase sale")
        for when in ("timestamp", "datetime", "time", "date")
    ],
]
_HAPPENED = _flags_of("purchased bought watched converted relevant")
CLICK_FLAGS = [*_each("isclick clicked click label isclicked"), *_HAPPENED]  # whose 0 says that nothing happened
LIKE_FLAGS = [*_flags_of("liked thumbsup votedup recommended clicked"), *_HAPPENED]
DISLIKE_FLAGS = _flags_of("dislike disliked hate thumbsdown notinterested")
RATING = _each(
    "rating overall stars isclick score ratings clicked click label liked islike like thumbs thumb vote feedback"
)
SURE_TYPE = [
    *_each("eventtype eventname actiontype behaviortype behaviourtype interactiontype"),
    *_each("event action behavior behaviour"),
]
TYPE = [*SURE_TYPE, *_each("interaction activity activitytype transactiontype feedback reaction type kind")]
STATUS = _each("orderstatus status financialstatus paymentstatus")
QUANTITY = [
    *_each("quantity qty lineitemquantity orderquantity quantityordered qtyordered units unitssold"),
    *_each("playcount plays listencount count"),
]
BASKET = [*_ids_of("basket invoice order receipt transaction cart session visit"), "usersession"]
PRICE = _each("price unitprice itemprice productprice lineitemprice priceeach saleprice")
AMOUNT = _each("salesvalue linetotal lineamount sales salesamount amount revenue totalprice")  # of a whole row
RETURNED = _flags_of("return returned refund refunded cancelled canceled")
TITLE = _each("title movietitle name itemname productname lineitemname")
TEXT = _each("text description producttype")  # which stand in for a title
CATEGORIES = _each("categories genres category genre class productcategory maincategory tag tags")
TAG = _each("tag tags keyword concept")

_IN_HEADERS = frozenset([*USER, *ITEM, *TIME, *RATING, *TITLE, *TEXT, *CATEGORIES, *TAG, "id"])


def is_usual_name(cell: str) -> bool:
    """Whether `cell` is a usual name for one of the main columns of any table."""
    return plain_name(cell) in _IN_HEADERS
