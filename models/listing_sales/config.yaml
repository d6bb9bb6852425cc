kind: listing_sales
