"""The headers of shops' platforms."""

import shlex
from dataclasses import replace

import pandas as pd
import pytest

from tillwise.data.read import read_frame, read_table
from tillwise.errors import InputError
from tillwise.models.return_risk.spec import ORDERS
from tillwise.models.store_forecast.spec import SALES, STORES

# Whatever its headers, each line is order 7, in which customer c bought two of product p at 4.50 each.
EXPORTS = {
    "Shopify": "Name,Email,Paid at,Total,Created at,Lineitem quantity,Lineitem name,"
    "Lineitem price,Lineitem sku\n7,c,2024-02-02,12,2024-01-31 00:00:00 -0500,2,p,4.50,",
    "WooCommerce": "Order Number,Order Date,Email (Billing),SKU,Item #,Item Name,"
    "Quantity (- Refund),Item Cost\n7,2024-01-31 00:00,c,p,1,Mug,2,4.5",
    "Amazon": "order-id\tpurchase-date\tbuyer-email\tsku\tquantity-purchased\titem-price\n"
    "7\t2024-01-31T00:00:00+00:00\tc\tp\t2\t9.00",
    "Etsy": "Sale Date,Item Name,Buyer,Quantity,Price,Item Total,Transaction ID,Listing ID,Order ID,SKU\n"
    "01/31/24,Mug,c,2,4.50,9,1,p,7,",
    "eBay": ",,,\nSales Record Number,Order Number,Buyer Username,Item Number,Custom Label,Quantity,Sold For,"
    "Sale Date\n,,,,,,,\n1,7,c,p,,2,AU $4.50,Jan-31-24\n\n1,record(s) downloaded,\nSeller ID : shop",
    "Square": "Date,Time,Item,Qty,SKU,Gross Sales,Net Sales,Transaction ID,Location,Customer ID\n"
    "2024-01-31,10:30:00,Mug,2.0,p,$9.00,$8.00,7,Town,c",
    "Taobao or Tmall": "子订单编号,主订单编号,买家会员名,商品标题,商品价格,购买数量,商家编码,订单创建时间\n"
    '="8",="7",c,杯子,4.50,2,p,2024-01-31 00:00:00',
    "Superstore": "Row ID,Order ID,Order Date,Ship Date,Customer ID,Product ID,Sales,Quantity,Profit\n"
    "1,7,1/31/2024,2/2/2024,c,p,9,2,1",
    "Online Retail": "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
    "7,p,MUG,2,2024-01-31 00:00:00,4.5,c,France",
}
LINE = {
    "order_id": "7",
    "customer_id": "c",
    "product_id": "p",
    "ordered_at": pd.Timestamp("2024-01-31"),
    "price": 4.5,
    "quantity": 2,
}


@pytest.mark.parametrize("platform", EXPORTS)
def test_an_export_needs_no_mapping_and_says_what_was_used(read_text, platform):
    reading = read_text(EXPORTS[platform], ORDERS)
    assert reading.frame[list(LINE)].to_dict("records") == [LINE]
    assert any(f"the headers of {platform}: " in note and "ordered_at is '" in note for note in reading.notes)
    assert read_text(EXPORTS[platform], ORDERS, reading.columns).frame.equals(reading.frame)


def test_the_published_online_retail_ledger_is_orders(real_data):
    reading = read_table(str(real_data / "online_retail" / "as_published.parquet"), ORDERS)
    assert (len(reading.frame), reading.left_out) == (541_909, {})
    first = ["536365", "17850", "85123A", pd.Timestamp("2010-12-01 08:26"), 2.55, 6]
    assert reading.frame[list(LINE)].iloc[0].tolist() == first


def test_scoring_remembers_a_quotient():
    raw = pd.DataFrame([{**LINE, "Paid": 9, "quantity": 0}, {**LINE, "Paid": 9}]).drop(columns="price")
    price = read_frame(raw, "request", ORDERS, remembered={"price": "Paid / quantity"}).frame.price
    assert price.fillna(-1).tolist() == [-1, 4.5]


def test_a_doubt_gets_a_mapping_that_can_be_pasted(read_text):
    text = "Day,SKU,Item Code,Qty\n2024-01-31,a,b,2\n"
    with pytest.raises(InputError, match="product_id could be 'SKU' or 'Item Code'") as caught:
        read_text(text, SALES)
    words = shlex.split(str(caught.value).partition(", add ")[2])
    mapping = dict(word.removeprefix("sales.").split("=") for word in words[1::2])
    assert list(read_text(text, SALES, mapping).frame) == ["product_id", "date", "units", "Item Code"]


def test_a_valid_table_keeps_its_attributes(read_text):
    frame = read_text("date,units,Store,SKU,Qty\n2024-01-31,1,a,b,2\n", SALES).frame
    assert list(frame) == ["date", "units", "Store", "SKU", "Qty"]


@pytest.mark.parametrize("header", ["CustomerID", "Order ID", "Session ID"])
def test_another_things_id_is_never_suggested(read_text, header):
    with pytest.raises(InputError, match="store_id=HEADER"):
        read_text(f"{header},size\n1,2\n", STORES)


def test_an_export_that_lacks_a_column_is_told_of_that_one_alone(read_text):
    text = "amazon-order-id,purchase-date,sku,quantity,item-price\n7,2024-01-31,p,2,9\n"
    with pytest.raises(InputError, match=r"^[^\n]*no column 'customer_id'[^\n]*$"):
        read_text(text, ORDERS)
    assert read_text(text, replace(ORDERS, columns=ORDERS.columns[1:])).frame.price[0] == 4.5
